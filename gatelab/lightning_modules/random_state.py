"""The global random generators of Python, NumPy and torch, treated as one."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from gatelab.utils.seeds import use_seed


def get_random_state() -> bytes:
    """Return the state of the global CPU generators."""
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def set_random_state(state: bytes) -> None:
    """Restore a state that `get_random_state` returned."""
    python_state, numpy_state, torch_state = pickle.loads(state)
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    torch.set_rng_state(torch.from_numpy(torch_state))


@contextmanager
def seed_all_generators(seed: int) -> Iterator[None]:
    """Seed Python, NumPy and torch within the block, and restore their states afterwards."""
    state = get_random_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        with use_seed(seed):
            yield
    finally:
        set_random_state(state)
