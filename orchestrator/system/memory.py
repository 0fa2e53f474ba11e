"""Settings of the allocator and the garbage collector. The allocator functions do nothing without glibc."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

# These are the parameters of mallopt, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4
# These are glibc's default for M_MMAP_MAX, and the limits to which it raises its thresholds for large arrays.
DEFAULT_MALLOC_SETTINGS = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 32 << 20, M_TRIM_THRESHOLD: 64 << 20}


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def disable_memory_trimming() -> None:
    """Keep freed memory in the process.

    By default glibc returns every large tensor to the operating system, and page faults then take much of a step.
    """
    if glibc := _load_glibc():
        glibc.mallopt(M_MMAP_MAX, 0)
        glibc.mallopt(M_TRIM_THRESHOLD, -1)


@contextmanager
def suspend_memory_trimming() -> Iterator[None]:
    """Disable memory trimming inside the context only, so that a program that uses the library is not affected."""
    disable_memory_trimming()
    try:
        yield
    finally:
        if glibc := _load_glibc():
            for parameter, value in DEFAULT_MALLOC_SETTINGS.items():
                glibc.mallopt(parameter, value)
        trim_memory()


def trim_memory() -> None:
    """Return freed memory to the operating system."""
    if glibc := _load_glibc():
        glibc.malloc_trim(0)


def unmap_large_buffers_on_free() -> None:
    """Return each large buffer to the operating system when it is freed, in a process that only relays them.

    By default glibc raises its mmap threshold to the size of a freed buffer, and then retains several of that size.
    """
    if glibc := _load_glibc():
        glibc.mallopt(M_MMAP_THRESHOLD, 1 << 20)


def raise_gc_threshold() -> None:
    """Run the cycle collector less often, because it takes a fifth of the time of large imports.

    Do not call this in an actor, whose reference cycles may hold tensors.
    """
    gc.set_threshold(100_000)
