"""Use of the CPU: cores, threads, memory and the matrix-product library."""

import ctypes
import math
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch

MIN_ONEDNN_ROWS = 16  # With fewer rows, oneDNN's setup cost exceeds its speedup.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's malloc.h


def count_available_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def split_evenly[T](items: Sequence[T], max_size: int) -> list[Sequence[T]]:
    """Split `items` into the fewest slices of at most `max_size` items, with nearly equal sizes."""
    count = math.ceil(len(items) / max_size)
    return [items[index * len(items) // count : (index + 1) * len(items) // count] for index in range(count)]


@contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Set torch's intra-op thread count to `count` within the block."""
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Treat denormal numbers as zero on this thread. Inactive units decay to them, and they are slow."""
    was_enabled = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_enabled)


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Stop glibc from unmapping freed tensors within the block, which avoids page faults in every step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, 2**30)
    libc.mallopt(M_TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        # glibc has no getter for these thresholds. Restore the upper bounds of its dynamic adjustment.
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)


def enable_onednn_matmul(rows: float = math.inf) -> AbstractContextManager[None]:
    """Send float32 matrix products on the CPU to oneDNN, which on AMD cores is twice as fast as MKL.

    torch does so only when oneDNN is allowed to round to bfloat16. Most processors have no such mode and
    compute in float32 all the same; on those that would round, the block runs unchanged.

    Args:
        rows: Row count of the products. Below `MIN_ONEDNN_ROWS` the block runs unchanged.
    """
    return (
        _use_matmul_precision("bf16") if rows >= MIN_ONEDNN_ROWS and _is_onednn_float32() else nullcontext()
    )


def disable_onednn_matmul() -> AbstractContextManager[None]:
    """Undo `enable_onednn_matmul` for shapes that never repeat, because oneDNN caches a kernel per shape."""
    return _use_matmul_precision("none") if _is_onednn_float32() else nullcontext()


@contextmanager
def _use_matmul_precision(precision: str) -> Iterator[None]:
    backend = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous = backend.fp32_precision
    if precision == previous:  # Only the outermost block, on one thread, sets and restores it.
        yield
        return
    backend.fp32_precision = precision
    try:
        yield
    finally:
        backend.fp32_precision = previous


@cache
def _is_onednn_float32() -> bool:
    if torch.cuda.is_available():  # torch's CUDA code refuses a precision that differs between backends
        return False
    matrix = torch.rand(256, 256, generator=torch.Generator().manual_seed(0))
    with _use_matmul_precision("bf16"):
        return torch.allclose(matrix @ torch.eye(256), matrix, rtol=1e-6, atol=0)
