"""From a scanner's own files to DICOM slides whose annotations still fit."""
