"""From samples to weights: sessions, with trimming before and mining between them."""
