"""The base class of encoders that wrap a pretrained model."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from xxhash import xxh3_64

from gatelab.encoders.base import Encoder
from gatelab.samples import Raw
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError


class Pretrained(Encoder):
    """A frozen pretrained model. It is loaded on first use, and is never saved or pickled.

    Args:
        model: A model hub name or a local directory.
        device: A torch device, or `auto` for CUDA if it is available.
    """

    def __init__(self, model: str, *, device: str = "auto") -> None:
        super().__init__()
        if Path(model).expanduser().is_dir():
            model = str(Path(model).expanduser().resolve())
        elif model.startswith(("/", ".", "~")):
            raise InputError(f"The pretrained model's directory {model} does not exist.")
        self.model, self.device = model, device

    @abstractmethod
    def _load_network(self) -> Any:
        """Load the network without running any code from the hub or the model directory."""

    @property
    def sample(self) -> tuple[int, ...]:
        return (self.facts["width"],)

    def compute_cache_key(self) -> str:
        """Identify a local model by its files, and a hub model by its weights, which `fit` records."""
        directory = Path(self.model)
        files = sorted(filter(Path.is_file, directory.rglob("*"))) if directory.is_absolute() else []
        digests = [_hash_file(file) for file in files if "/." not in f"/{file.relative_to(directory)}"]
        return compute_digest(super().compute_cache_key(), self.facts.get("weights"), digests)

    @cached_property
    def _device(self) -> str:
        return self.device if self.device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"

    @cached_property
    def _network(self) -> Any:
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)  # For layers that are absent from the checkpoint.
                network = self._load_network().float().eval().requires_grad_(False)
            weights = _hash_weights(network)
            network.to(self._device)
        except InputError:
            raise
        except Exception as error:  # The hub and the libraries raise many exception types.
            raise InputError(
                f"The encoder {self.name} could not be loaded. Check its name and the connection, "
                f"or give a local directory. {type(error).__name__}: {error}"
            ) from error
        if self.facts.setdefault("weights", weights) != weights:
            raise InputError(f"The weights of {self.model} have changed since the gate was fitted on them.")
        return network

    def fit_state(self, training: Sequence[Raw]) -> None:
        self.facts = {}
        self.facts["width"] = self.encode_batch(training[0].subsample(1)).numel()


def _hash_weights(network: torch.nn.Module) -> str:
    digest = xxh3_64()
    for parameter in network.parameters():
        digest.update(parameter.contiguous().numpy().data)
    return digest.hexdigest()


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: xxh3_64(path.name.encode())).hexdigest()
