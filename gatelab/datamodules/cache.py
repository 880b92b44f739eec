"""The cache's size limit, and its encoded suites: a directory each, with a float32 file per split."""

import math
import os
import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from gatelab.utils.directories import get_cache_directory
from gatelab.utils.errors import InputError
from gatelab.utils.files import create_directory_atomically

DEFAULT_LIMIT_GB = 20
ENTRY_PATTERNS = ("encoded/*/", "features/*.sqlite", "duplicates/*.npy", "outcomes/*.npy")
STALE_TEMPORARY_SECONDS = 24 * 3600

Shapes = Mapping[str, tuple[int, int]]


def load_or_create_entry(
    key: str, shapes: Shapes, batches: Mapping[str, Iterable[Tensor]]
) -> dict[str, Tensor]:
    """Memory-map a cache entry, writing it first if it is missing or incomplete.

    Args:
        key: Name of the entry.
        shapes: `[sample_count, feature_count]` of each split.
        batches: Encoded batches of each split. They are consumed only on a cache miss.

    Returns:
        Each split's features. The mapping is copy-on-write, so in-place operations never modify the file.

    Raises:
        InputError: If the cache directory is not writable or the disk is full.
    """
    entry = get_cache_directory() / "encoded" / key
    if not _is_complete(entry, shapes):
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(entry.parent.with_name("locks") / key):  # Concurrent runs encode only once.
                if not _is_complete(entry, shapes):
                    evict_entries(entry, 4 * sum(map(math.prod, shapes.values())))
                    _write_entry(entry, batches)
        except OSError as error:
            raise InputError(
                f"Cannot write encoded samples to {entry.parent}: {error}. "
                "Set GATELAB_CACHE to a writable directory with free space."
            ) from error
    with suppress(OSError):  # A shared cache may be read-only.
        os.utime(entry)
    return {
        split: torch.from_numpy(np.memmap(entry / f"{split}.f32", np.float32, "c", shape=shape))
        for split, shape in shapes.items()
    }


def _is_complete(entry: Path, shapes: Shapes) -> bool:
    file_sizes = {file.stem: file.stat().st_size for file in entry.glob("*.f32")}
    return file_sizes == {split: 4 * rows * features for split, (rows, features) in shapes.items()}


def _write_entry(entry: Path, batches: Mapping[str, Iterable[Tensor]]) -> None:
    shutil.rmtree(entry, ignore_errors=True)
    with create_directory_atomically(entry) as temporary_directory:
        for split in batches:
            with (temporary_directory / f"{split}.f32").open("wb") as file:
                file.writelines(batch.contiguous().numpy().data for batch in batches[split])


def get_cache_limit() -> int:
    """Return the cache's size limit in bytes, from `$GATELAB_CACHE_GB`.

    Raises:
        InputError: If the variable is not a finite, non-negative number.
    """
    value = os.environ.get("GATELAB_CACHE_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError, OverflowError):
        if float(value) >= 0:
            return int(float(value) * 2**30)
    raise InputError(f"GATELAB_CACHE_GB is {value!r}; expected a number of gigabytes, such as 20.")


def evict_entries(current: Path, current_bytes: int) -> None:
    """Delete least recently used entries until the cache fits its limit, and delete stale temporary files.

    Args:
        current: The entry in use. It is never deleted.
        current_bytes: The size that `current` has or is about to have.
    """
    available_bytes = get_cache_limit() - current_bytes
    entries = []
    for pattern in ENTRY_PATTERNS:
        for path in set(get_cache_directory().glob(pattern)) - {current}:
            with suppress(OSError):  # Another process may be evicting concurrently.
                stats = [file.stat() for file in path.glob("*.f32")] if path.is_dir() else [path.stat()]
                if stats:
                    last_use = max(stat.st_mtime for stat in (path.stat(), *stats))
                    entries.append((last_use, sum(stat.st_size for stat in stats), path))
    for last_use, size, path in sorted(entries, reverse=True):
        if path.name.startswith("."):
            should_evict = time.time() - last_use > STALE_TEMPORARY_SECONDS
        else:
            available_bytes -= size
            should_evict = available_bytes < 0
        if should_evict:
            with suppress(OSError):
                (shutil.rmtree if path.is_dir() else os.remove)(path)
