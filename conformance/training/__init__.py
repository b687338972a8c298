"""`fimbria patches`, and the training package where it works with the program."""
