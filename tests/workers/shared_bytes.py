"""Reads the workers' shared memory as plain bytes, whether or not an entry holds them."""

import contextlib
import os


def bytes_in(descriptor):
    """Returns every page that the sparse file has, and closes the descriptor."""
    pieces, end = [], 0
    with contextlib.suppress(OSError):  # which is how the system says that no data follows
        while True:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
            end = os.lseek(descriptor, start, os.SEEK_HOLE)
            pieces.append(os.pread(descriptor, end - start, start))
    os.close(descriptor)
    return b"".join(pieces)
