"""`fimbria-models tune`: makes a faster bundle of a bundle, and proves it on validation slides."""
