"""Derived and scoped random seeds."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gatelab.utils.digests import compute_digest


def derive_seed(seed: int, name: str) -> int:
    """Return a 63-bit seed that depends only on `seed` and `name`."""
    return int(compute_digest(seed, name), 16) >> 1


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed torch within the block, and restore the random state afterwards."""
    gpus = list(range(torch.cuda.device_count())) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        yield
