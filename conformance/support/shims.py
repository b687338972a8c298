"""Libraries in C that stand between Fimbria and another library."""

import subprocess
from pathlib import Path

from support.needs import tool


def build_shim(source: Path, library: Path) -> Path:
    subprocess.run([tool("cc", "gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
    return library
