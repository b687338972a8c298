"""Trains, exports and measures the networks of a Fimbria bundle."""

import os

# ONNX Runtime reads this when it is loaded, and sends telemetry without it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
