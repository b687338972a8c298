"""A bundle's figures, through `fimbria analyze`."""
