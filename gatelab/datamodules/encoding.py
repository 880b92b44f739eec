"""Suite encoding: in memory for small suites, and through the disk cache otherwise."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor

from gatelab.datamodules.cache import load_or_create_entry
from gatelab.datamodules.feature_store import FeatureStore
from gatelab.datamodules.outcomes import attach_outcomes
from gatelab.encoders import Encoder, make_encoder
from gatelab.encoders.pretrained import Pretrained
from gatelab.samples import SPLITS, ImageFiles, Raw, Samples, Shape, Split, Suite
from gatelab.samples.splits import get_labels
from gatelab.utils.digests import compute_digest

MAX_UNCACHED_BYTES = 64 << 20
BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class EncodedSuite:
    """A suite after encoding: the input of a trial.

    Under any partition, row i of a split is row i of the concatenation of `suite.get_split(split)`.

    Attributes:
        suite: The raw samples.
        encoder: The encoder, fitted on the training split.
        shape: Feature count, experts and classes.
        train: Training samples.
        val: Validation samples.
        test: Test samples.
        unknown: `[sample_count, feature_count]` features of samples that no expert owns, if any.
        fingerprint: Digest of the suite, the encoder with its settings and source, and the partition.
        partition: Name of the assignment of classes to experts.
    """

    suite: Suite
    encoder: Encoder
    shape: Shape
    train: Samples
    val: Samples
    test: Samples
    unknown: Tensor | None
    fingerprint: str
    partition: str = "given"


def encode_suite(
    suite: Suite, encoder_name: str | None = None, settings: Mapping[str, Any] | None = None
) -> EncodedSuite:
    """Fit an encoder on the pooled training samples and encode every split.

    Args:
        suite: Result of `load_suite`.
        encoder_name: Encoder to use. Defaults to `suite.encoder`.
        settings: Keyword arguments of the encoder.

    Returns:
        The encoded suite. Each split's rows are ordered by expert.

    Raises:
        InputError: If the encoder is unknown or does not accept the samples.
    """
    encoder = make_encoder(encoder_name or suite.encoder, settings or {})
    raws: dict[str, list[Raw]] = {split: [part.raw for part in suite.get_split(split)] for split in SPLITS}
    encoder.fit(raws["train"])
    if suite.unknown is not None:
        encoder.extend_form(suite.unknown)
        raws["unknown"] = [suite.unknown]
    fingerprint = compute_digest(suite.fingerprint, encoder.compute_cache_key(), asdict(encoder.form))

    feature_count = math.prod(encoder.sample)
    shapes = {split: (sum(map(len, raws[split])), feature_count) for split in raws}
    is_pretrained = isinstance(encoder, Pretrained)
    is_large = 4 * sum(map(math.prod, shapes.values())) > MAX_UNCACHED_BYTES
    encode = FeatureStore(encoder) if is_pretrained else encoder
    batch_size = min(encoder.batch_size, 1 + BATCH_BYTES // (4 * feature_count))
    batches = {split: map(encode, _iter_batches(raws[split], batch_size, split)) for split in raws}
    if is_large or (not is_pretrained and any(isinstance(raw, ImageFiles) for raw in raws["train"])):
        x = load_or_create_entry(fingerprint, shapes, batches)
    else:
        x = {split: torch.cat(list(batches[split])) for split in raws}

    train, val, test = (_build_samples(suite, split, x[split]) for split in SPLITS)
    shape = Shape(
        features=feature_count,
        experts=len(suite.experts),
        sample=encoder.sample,
        names=tuple(expert.name for expert in suite.experts),
        classes=tuple(tuple(np.unique(get_labels(expert.train)).tolist()) for expert in suite.experts),
        class_names=suite.class_names,
    )
    data = EncodedSuite(suite, encoder, shape, train, val, test, x.get("unknown"), fingerprint)
    return attach_outcomes(data) if suite.outcomes else data


def _iter_batches(raws: Sequence[Raw], batch_size: int, split: str) -> Iterator[Raw]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(f"Encoding {split} samples", total=sum(map(len, raws)))
        for raw in raws:
            for batch in raw.iter_batches(batch_size):
                yield batch
                progress.advance(task, len(batch))


def _build_samples(suite: Suite, split: Split, x: Tensor) -> Samples:
    labels = [get_labels(part) for part in suite.get_split(split)]
    expert = np.repeat(np.arange(len(labels)), list(map(len, labels)))
    return Samples(x, torch.from_numpy(expert), torch.from_numpy(np.concatenate(labels)))
