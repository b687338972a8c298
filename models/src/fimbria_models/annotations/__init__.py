"""Labelled regions, and the files of ASAP and QuPath that hold them."""
