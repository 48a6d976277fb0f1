"""Every pass frees what the next one needs. glibc would hand it back, and fault each page in again."""

import ctypes
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From malloc.h.
_LARGEST_REUSED_BYTES = 32 << 20  # glibc allows no more.
_MOST_KEPT_BYTES = 1 << 30


def keep_freed_memory() -> None:
    if sys.platform == "linux":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_MMAP_THRESHOLD, _LARGEST_REUSED_BYTES)
        set_option(_TRIM_THRESHOLD, _MOST_KEPT_BYTES)
