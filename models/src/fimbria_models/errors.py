"""The error that the command prints as a sentence, with no traceback."""


class Refusal(Exception):
    """The input cannot be used. The message says why, and quotes the offending value."""
