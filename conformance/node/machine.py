"""A disk that can be filled and a wall clock that can be set, for one node alone."""

import ctypes
import errno
import mmap
import os
import time
from pathlib import Path

from support.shims import build_shim

_MS_REMOUNT = 32
_libc = ctypes.CDLL(None, use_errno=True)


class Disk:
    """A tmpfs, whose writes fail with the kernel's own ENOSPC. It needs a mount namespace."""

    ROOM_BYTES = 8 << 30

    def __init__(self, path: Path) -> None:
        self.path, self.is_full = path, False
        path.mkdir()
        self._mount(self.ROOM_BYTES, 0)

    def fill(self, spare_bytes: int) -> None:
        """Shrinks it to what it holds and `spare_bytes`."""
        while not self.is_full:
            usage = os.statvfs(self.path)
            used_bytes = (usage.f_blocks - usage.f_bfree) * usage.f_frsize
            try:
                self._mount(used_bytes + spare_bytes, _MS_REMOUNT)
                self.is_full = True
            except OSError as error:  # It has grown past that size meanwhile.
                if error.errno != errno.EINVAL:
                    raise

    def free(self) -> None:
        self._mount(self.ROOM_BYTES, _MS_REMOUNT)
        self.is_full = False

    def unmount(self) -> None:
        _libc.umount2(bytes(self.path), 2)  # MNT_DETACH

    def _mount(self, size_bytes: int, flags: int) -> None:
        options = f"size={size_bytes}".encode()
        if _libc.mount(b"tmpfs", bytes(self.path), b"tmpfs", ctypes.c_ulong(flags), options):
            raise OSError(ctypes.get_errno(), f"cannot mount a tmpfs at {self.path}")


class Clock:
    """A process that has `variables` in its environment reads this wall clock."""

    def __init__(self, folder: Path) -> None:
        source, shift = Path(__file__).with_name("shifted_clock.c"), folder / "clock-shift"
        shift.write_bytes(bytes(8))
        library = build_shim(source, folder / "shifted_clock.so")
        self.variables = {"LD_PRELOAD": str(library), "CLOCK_SHIFT_FILE": str(shift)}
        with shift.open("r+b") as file:
            self._shift_s = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")

    def jump(self, seconds: int) -> None:
        self._shift_s[0] += seconds

    def now_s(self) -> float:
        return time.time() + self._shift_s[0]
