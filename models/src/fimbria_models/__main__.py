"""Lets `python -m fimbria_models` stand for the command."""

import sys

from .cli import main

sys.exit(main())
