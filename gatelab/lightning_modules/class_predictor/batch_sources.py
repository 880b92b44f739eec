"""Batch sources for class predictors: tensors kept on the device, or streamed image files."""

import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from gatelab.datamodules import EncodedSuite
from gatelab.models.architectures import InputSpec
from gatelab.samples import SPLITS, ImageList, Images, Raw, Suite
from gatelab.samples.splits import get_labels
from gatelab.utils.compute import count_available_cores
from gatelab.utils.digests import compute_digest

MAX_IN_MEMORY_BYTES = 2 << 30
MIN_SPARSE_WIDTH, MAX_DENSITY = 1024, 0.08
MAX_DECODING_THREADS = 16
MAX_STATISTICS_SAMPLES = 2048
EVALUATION_BATCH_SIZE = 250

Batch = tuple[Tensor, Tensor]


class BatchSource(ABC):
    """The samples of one split. Images are `[batch, 3, side, side]` in [0, 1], channels-last."""

    y: Tensor

    def __len__(self) -> int:
        return len(self.y)

    @abstractmethod
    def iter_batches(self, rows: Sequence[Tensor], device: torch.device) -> Iterator[Batch]:
        """Yield samples and class indices on `device` for each tensor of row indices in `rows`."""

    def iter_in_order(self, device: torch.device) -> Iterator[Batch]:
        """Yield all samples in their stored order, in evaluation batches."""
        return self.iter_batches(torch.arange(len(self)).split(EVALUATION_BATCH_SIZE), device)


class InMemorySource(BatchSource):
    def __init__(self, x: Tensor, y: Tensor) -> None:
        """`x` holds vectors, or uint8 images `[samples, side, side, 3]`."""
        self.x, self.y = x, y

    def iter_batches(self, rows: Sequence[Tensor], device: torch.device) -> Iterator[Batch]:
        self.x, y = self.x.to(device), self.y.to(device)
        for batch in torch.cat(list(rows)).to(device).split([len(batch) for batch in rows]):
            x = self.x.index_select(0, batch)
            yield (_convert_to_float(x) if x.dtype == torch.uint8 else x), y[batch]

    @cached_property
    def compressed(self) -> BatchSource:
        """The same samples as sparse batches if they are wide and mostly zero, as text features are."""
        is_wide = self.x.ndim == 2 and self.x.shape[1] >= MIN_SPARSE_WIDTH
        return (
            SparseSource(self.x, self.y)
            if is_wide and self.x.count_nonzero() < MAX_DENSITY * self.x.numel()
            else self
        )


class SparseSource(BatchSource):
    """Vectors whose batches are sparse CSR tensors on the CPU."""

    def __init__(self, x: Tensor, y: Tensor) -> None:
        from scipy.sparse import csr_array

        self.matrix, self.y = csr_array(x.cpu().numpy()), y

    def iter_batches(self, rows: Sequence[Tensor], device: torch.device) -> Iterator[Batch]:
        for batch in rows:
            matrix = self.matrix[batch.numpy()]
            offsets, columns = (torch.from_numpy(array).long() for array in (matrix.indptr, matrix.indices))
            with warnings.catch_warnings(action="ignore"):  # torch calls its CSR tensors a beta feature
                x = torch.sparse_csr_tensor(offsets, columns, torch.from_numpy(matrix.data), matrix.shape)
            yield x, self.y[batch]


class StreamedSource(BatchSource):
    """Image files that threads decode a few batches ahead. Pillow releases the GIL while it decodes.

    Worker processes would import the main script again, which fails without a `__main__` guard.
    """

    def __init__(self, images: ImageList | Images, y: Tensor, side: int) -> None:
        self.images, self.y, self.side = images, y, side

    def iter_batches(self, rows: Sequence[Tensor], device: torch.device) -> Iterator[Batch]:
        thread_count = min(count_available_cores(), MAX_DECODING_THREADS)
        with ThreadPoolExecutor(thread_count) as executor:
            futures = (executor.submit(self._decode_images, batch) for batch in rows)
            pending = deque(islice(futures, thread_count))
            for batch in rows:
                pending.extend(islice(futures, 1))
                yield _convert_to_float(pending.popleft().result().to(device)), self.y[batch].to(device)

    def _decode_images(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.images.take(rows.numpy()).resize((self.side, self.side), colour=True))


@dataclass(frozen=True)
class SplitSources:
    """The batch source of each split, the class count, and a fingerprint of the data."""

    train: BatchSource
    val: BatchSource
    test: BatchSource
    classes: int
    fingerprint: str

    @staticmethod
    def from_images(suite: Suite, side: int) -> "SplitSources":
        """Resize images to `side` x `side`. They are streamed if they exceed the memory limit."""
        image_count = sum(len(part) for split in SPLITS for part in suite.get_split(split))
        sources: list[BatchSource] = []
        for parts in map(suite.get_split, SPLITS):
            images = Raw.concatenate([part.raw for part in parts])
            assert isinstance(images, Images | ImageList)
            y = torch.from_numpy(np.concatenate([get_labels(part) for part in parts]))
            if 3 * side**2 * image_count <= MAX_IN_MEMORY_BYTES:
                sources.append(InMemorySource(torch.tensor(images.resize((side, side), colour=True)), y))
            else:
                sources.append(StreamedSource(images, y, side))
        train, val, test = sources
        return SplitSources(train, val, test, len(suite.class_names), compute_digest(suite.fingerprint, side))

    @staticmethod
    def from_encoded(data: EncodedSuite) -> "SplitSources":
        """Use the encoded vectors, or the original images if the encoder is `image`."""
        if data.encoder.name == "image":
            return SplitSources.from_images(data.suite, data.shape.sample[1])
        train, val, test = (
            InMemorySource(samples.x, samples.y) for samples in (data.train, data.val, data.test)
        )
        return SplitSources(train, val, test, len(data.shape.class_names), data.fingerprint)

    @cached_property
    def inputs(self) -> InputSpec:
        """Statistics of evenly spaced training samples. NumPy sums are independent of the thread count."""
        count = min(len(self.train), MAX_STATISTICS_SAMPLES)
        rows = (torch.arange(count) * len(self.train) // count).split(EVALUATION_BATCH_SIZE)
        sums = []
        for x, _ in self.train.iter_batches(rows, torch.device("cpu")):
            by_channel = x.transpose(0, 1).flatten(1).double().numpy()
            sums.append(np.stack([by_channel, by_channel**2]).mean(2) * len(x))
        mean, mean_square = torch.from_numpy(np.sum(sums, axis=0) / count)
        std = float((mean_square - mean**2).mean().clamp_min(0).sqrt().float())
        return InputSpec(tuple(x.shape[1:]), mean.float().view(-1, *[1] * (x.ndim - 2)), std or 1.0)


def _convert_to_float(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).float().div_(255)
