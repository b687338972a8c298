"""What the checks are made of. Nothing here shares code with Fimbria.

| Module | Gives |
|---|---|
| `drawing` | Sections drawn in µm, with known lesions |
| `slides`, `headers`, `codecs` | A writer of DICOM whole-slide images |
| `networks`, `bundles` | Tiny ONNX networks that read the drawings' colours, and their bundles |
| `product` | Runs `fimbria` and reads its results |
| `dcmtk`, `orthanc`, `processes` | Other programs as peers |
| `needs` | Tools and data that may be missing |
"""
