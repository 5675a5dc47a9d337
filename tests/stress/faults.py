"""A server whose allocations and disk writes fail on demand. Its other half is faults.c."""

import ctypes
import mmap
import tempfile
from contextlib import contextmanager

from daemon import BINARY, Server

FOREVER = 1 << 62


class Fault(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in ("calls", "first", "last"))

    @contextmanager
    def at(self, number, persistent=False):
        """Fails the call of that number, and if `persistent` all later ones, within the block."""
        self.calls = 0
        self.first, self.last = number, FOREVER if persistent else number
        try:
            yield
        finally:
            self.last = 0

    @property
    def has_struck(self):
        return self.calls >= self.first


class Controls(ctypes.Structure):
    _fields_ = (
        ("allocation", Fault),
        ("disk", Fault),
        ("disk_errno", ctypes.c_int64),
        ("disk_trace", ctypes.c_char * 256),
    )


class FaultyServer(Server):
    def __init__(self, *flags):
        with tempfile.NamedTemporaryFile() as file:
            file.truncate(ctypes.sizeof(Controls))
            self.faults = Controls.from_buffer(mmap.mmap(file.fileno(), 0))
            program = BINARY.parents[1] / "tests/stress/q8d_with_faults"
            super().__init__(*flags, env={"Q8_FAULTS": file.name}, program=[program])
