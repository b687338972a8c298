"""What the checks are made of. Nothing here shares code with Fimbria.

| Module | Gives |
|---|---|
| `drawing` | Sections drawn in µm, with known lesions |
| `slides`, `instances`, `headers`, `codecs` | A writer of DICOM whole-slide images |
| `edits`, `oversized` | Ways to spoil what it writes |
| `networks`, `bundles` | Tiny ONNX networks that read the drawings' colours, and their bundles |
| `panels` | A drawn section with regions, structures and cells, and a bundle that reads it |
| `sections` | Real pixels at about 1 µm, and what can go wrong with them |
| `reference`, `objects` | The right objects by NumPy and SciPy; comparing objects |
| `product`, `cost` | Runs `fimbria`, reads its results, measures it |
| `reports`, `validators` | Finds things in a report; other people's judges of an object |
| `dcmtk`, `orthanc`, `processes` | Other programs as peers |
| `browser` | Chromium |
| `needs` | Tools and data that may be missing |
"""
