"""Where the stores of the protocol's tests go. They commit thousands of times, and none tests the disk."""

import os
import shutil
from contextlib import suppress

from remote_child.protocol.units import GIB


def _in_memory():
    with suppress(OSError):  # a container's is often tiny
        if shutil.disk_usage("/dev/shm").free > GIB and os.access("/dev/shm", os.W_OK):
            return "/dev/shm"
    return "/tmp"


SCRATCH = _in_memory()
