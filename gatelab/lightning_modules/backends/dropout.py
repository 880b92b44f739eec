"""Dropout whose random state is a buffer, so that it can be stacked, replayed and run in any thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from gatelab.gates import Trainable
from gatelab.utils.seeds import derive_seed

MULTIPLIER = 0x93D765DD - 2**32  # as int32; from Steele and Vigna 2022, for a modulus of 2^32


class KeyedDropout(nn.Dropout):
    """Element `i` is dropped if `start[i] * key`, wrapped to int32, is in the range's lowest fraction `p`.

    `start` is a fixed table of random odd integers, and every call multiplies `key` by `MULTIPLIER`. So each
    element follows its own multiplicative congruential generator, from an independent uniform start.
    """

    key: Tensor

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p in (0, 1):
            return nn.functional.dropout(x, self.p, self.training)
        start = _get_start_values(x.numel().bit_length(), x.device)[: x.numel()].view(x.shape)
        is_kept = start * self.key.mul_(MULTIPLIER) >= int(self.p * 2**32) - 2**31
        return x * is_kept.to(x.dtype).mul_(1 / (1 - self.p))


@cache
def _get_start_values(size_bits: int, device: torch.device) -> Tensor:
    """Return `2**size_bits` random odd integers. A shorter table is a prefix of a longer one."""
    values = np.random.default_rng(0).integers(-(2**31), 2**31, 2**size_bits, dtype=np.int32)
    return torch.from_numpy(values | 1).to(device, non_blocking=True)


@contextmanager
def use_keyed_dropout(module: Trainable, device: torch.device) -> Iterator[None]:
    """Turn each active `nn.Dropout` of `module` into a `KeyedDropout` seeded from `module.seed`."""
    layers = {name: layer for name, layer in module.named_modules() if type(layer) is nn.Dropout and layer.p}
    for name, layer in layers.items():
        key = torch.tensor(derive_seed(module.seed, name) % 2**31 | 1, dtype=torch.int32, device=device)
        layer.register_buffer("key", key, persistent=False)
        layer.__class__ = KeyedDropout
    try:
        yield
    finally:
        for layer in layers.values():
            layer.__class__ = nn.Dropout
            del layer.key
