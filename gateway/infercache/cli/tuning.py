"""Settings for a whole process that does nothing but serve."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_HEAP_BLOCK = 32 << 20
_SPARE_HEAP = 48 << 20


def tune_process() -> None:
    gc.freeze()  # or each full collection walks every imported module too
    if platform.libc_ver()[0] == "glibc":
        # Else a large message's buffers go back to the kernel, and the next faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, _SPARE_HEAP)
