"""The base class of encoders."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from gatelab import samples
from gatelab.encoders.scaling import exceeds_limits
from gatelab.encoders.user_code import compute_user_source, inspect_user_encoder
from gatelab.samples import Form, Raw
from gatelab.samples.raw import Kind
from gatelab.utils import references
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError
from gatelab.utils.seeds import use_seed

INSPECTED_SAMPLE_COUNT = 8


class Encoder(ABC):
    """A map from raw samples to feature vectors that is fitted once and then frozen.

    A subclass implements `encode`, and `fit_state` if it learns from data. The constructor's typed keyword
    arguments are the `encoder.*` settings. A router stores only `settings`, `form`, `tensors` and `facts`, so
    an encoder can be exported only if all its fitted state is in these attributes.

    Attributes:
        input_kinds: The kinds of sample that the encoder accepts.
        batch_size: The maximum number of samples that `encode` receives at once.
        marks_empty_rows: Whether a row of zeros means that the sample has no known content.
        form: The kinds, sizes and columns of the training samples.
        tensors: Fitted tensors by name.
        facts: Other fitted state, as JSON values.
        reference: `file.py:Class` for a user's encoder, and None for a built-in one.
        version: The storage format in which the encoder was fitted.
    """

    input_kinds: ClassVar[tuple[Kind, ...]] = ("image", "vector", "table", "text")
    batch_size = 2048
    marks_empty_rows = False
    reference: str | None = None
    version = 2

    def __init__(self) -> None:
        self.name = type(self).__name__  # `make_encoder` sets the name and the settings.
        self.settings: dict[str, Any] = {}
        self.form = Form()
        self.tensors: dict[str, Tensor] = {}
        self.facts: dict[str, Any] = {}

    @property
    def sample(self) -> tuple[int, ...]:
        """The shape of one encoded sample before it is flattened. Available after `fit`."""
        return tuple(self.facts["sample"])

    @abstractmethod
    def encode(self, batch: Any) -> Any:
        """Map a non-empty `Raw` batch to a tensor or array `[len(batch), ...]`, each row independently."""

    def fit_state(self, training: Sequence[Any]) -> None:  # noqa: B027 (optional hook)
        """Fill `tensors` and `facts` from the non-empty parts of the training data."""

    def fit(self, training: Sequence[Raw]) -> None:
        """Fit the encoder on the pooled training samples. The result must not depend on their owners.

        Args:
            training: The raw training samples, in one or more parts.

        Raises:
            InputError: If a part's kind is not in `input_kinds`, or the data has no usable feature.
        """
        for raw in training:
            if raw.kind not in self.input_kinds:
                kinds = " or ".join(f"{kind}s" for kind in self.input_kinds)
                raise InputError(f"encoder={self.name} takes {kinds}, not {raw.describe()}. Choose another.")
        self.__dict__ = self.__getstate__()
        self.form = Form().merge_with(training)
        parts = [self._apply_form(raw) for raw in training if len(raw)]
        with use_seed(0):
            self.fit_state(parts)
        if references.is_user_code(type(self)):
            inspect_user_encoder(self, parts[0].subsample(INSPECTED_SAMPLE_COUNT))

    def __call__(self, raw: Raw) -> Tensor:
        """Encode `raw` as a float32 tensor `[sample_count, feature_count]`.

        Raises:
            InputError: If `raw` does not match `form`, or a feature is not finite.
        """
        if not self.form.kinds:
            raise RuntimeError(f"The encoder {self.name} has not been fitted. Call fit() first.")
        self.form.check(raw)
        raw = self._apply_form(raw)
        x = torch.empty(len(raw), math.prod(self.sample), dtype=torch.float32)
        batches = [raw] if 0 < len(raw) <= self.batch_size else raw.iter_batches(self.batch_size)
        for batch, output in zip(batches, x.split(self.batch_size), strict=False):
            output.copy_(self.encode_batch(batch).flatten(1))
        # The sum is a fast check for non-finite values.
        if not x.sum().isfinite() and len(rows := (~x.isfinite().all(1)).nonzero()):
            preview = raw.preview(int(rows[0]))
            raise InputError(f"A sample has a value that is missing, infinite or too large: {preview}")
        return x

    @torch.no_grad()
    def encode_batch(self, batch: Raw) -> Tensor:
        """Call `encode`, and return its output as a tensor `[len(batch), ...]`."""
        output = self.encode(batch)
        x = output if isinstance(output, Tensor) else torch.from_numpy(np.array(output, np.float32))
        if x.ndim < 2 or len(x) != len(batch):
            raise InputError(
                f"{self.name}.encode returned shape {list(x.shape)}; expected [batch_size={len(batch)}, ...]."
            )
        return x

    def is_empty(self, x: Tensor) -> Tensor:
        """Return which rows of encoded `x` are texts that are empty or have no known term, `[len(x)]`."""
        if self.marks_empty_rows and self.version > 1:
            return ~x.any(1)
        return torch.zeros(len(x), dtype=torch.bool)

    def is_out_of_range(self, x: Tensor) -> Tensor:
        """Return which rows of encoded `x` were mostly clipped, as samples in other units are, `[len(x)]`."""
        if "limit" in self.tensors and self.reference is None:
            return exceeds_limits(x, self.tensors["limit"])
        return torch.zeros(len(x), dtype=torch.bool)

    def extend_form(self, raw: Raw) -> None:
        """Extend `form` to cover new data, such as a new expert's or a suite's unknown samples.

        Raises:
            InputError: If `raw` cannot be accepted without changing the encoding of other samples.
        """
        if raw.kind == "image" and "image" in self.form.kinds:
            self.form = self.form.merge_with([raw])
        self.form.check(raw)

    def compute_cache_key(self) -> str:
        """Return a digest of everything besides the data that determines the output."""
        files = [*Path(__file__).parent.glob("*.py"), *Path(samples.__file__).parent.glob("*.py")]
        sources = [file.read_text("utf-8") for file in sorted(files)]
        user_code = [compute_user_source(type(self)), self.facts.get("output_digest")]
        return compute_digest(self.name, self.settings, sources, user_code)

    def _apply_form(self, raw: Raw) -> Raw:
        return self.form.mask(raw.with_bit_depth(self.form.bit_depth))

    def __getstate__(self) -> dict[str, Any]:
        """Omit cached properties, which are recomputed on demand."""
        cached = {name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)}
        return {name: value for name, value in vars(self).items() if name not in cached}
