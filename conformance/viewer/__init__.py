"""The node's results in dicom-microscopy-viewer, over a real Orthanc, judged from screenshots.

| Module | Gives |
|---|---|
| `marks` | Slides with three marks far from their origin; where a screenshot shows them |
| `window`, `page/` | The viewer in Chromium |
"""
