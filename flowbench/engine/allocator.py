"""Lets a pass on a CPU reuse the memory of the tensors that it has just freed."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_REUSED = 2**25, 2**27
"""Each is tried in turn, as an older glibc takes only the first."""
MOST_KEPT = 2**29


def keep_freed_memory() -> None:
    """By default glibc hands it back after each layer, and then pays a page fault for each 4 KB."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for size in LARGEST_REUSED:
            libc.mallopt(M_MMAP_THRESHOLD, size)
        libc.mallopt(M_TRIM_THRESHOLD, MOST_KEPT)
