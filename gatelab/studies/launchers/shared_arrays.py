"""Pickling for workers on the same machine: large arrays and tensors are memory-mapped, not copied.

An array that is already mapped from a file is passed by reference to that file. Any other large array is
written once to a spill file, whose pages all workers share.
"""

import mmap
import os
import pickle
import re
from dataclasses import dataclass
from functools import cache
from io import BytesIO, FileIO
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np
import torch

from gatelab.samples.array_rows import ArrayRows

MIN_SHARED_BYTES = 2**16
ALIGNMENT = 64  # BLAS rounding can depend on a buffer's address modulo the vector width.
MEMORY_MAPS = Path("/proc/self/smaps")
# A mapping's address range, file offset and path, and how much of it was modified by copy-on-write.
MAPPING_PATTERN = re.compile(
    r"^(\w+)-(\w+) \S+ (\w+) \S+ \d+ +(/.*)\n(?:.*\n)*?Anonymous: +(\d+)", re.MULTILINE
)


@dataclass(frozen=True)
class FileRegion:
    """A range of bytes in the file at `path`, or in the spill file if `path` is None."""

    path: str | None
    offset: int
    size: int
    is_writable: bool = False


def dump_shared(value: Any, spill_file: IO[bytes]) -> bytes:
    """Pickle `value`, leaving the contents of its large arrays in their own files or in `spill_file`."""
    pickler = _SharingPickler(stream := BytesIO(), spill_file)
    pickler.dump(value)
    spill_file.flush()
    return pickle.dumps((stream.getvalue(), pickler.regions))


def load_shared(pickled: bytes, spill_descriptor: int) -> Any:
    """Unpickle the output of `dump_shared`. Writes to the arrays stay private to this process."""

    @cache
    def map_file(path: str | None, is_writable: bool) -> memoryview:
        with FileIO(path or os.dup(spill_descriptor)) as file:
            access = mmap.ACCESS_COPY if is_writable else mmap.ACCESS_READ
            return memoryview(mmap.mmap(file.fileno(), 0, access=access))

    stream, regions = pickle.loads(pickled)
    buffers = [
        map_file(region.path, region.is_writable)[region.offset :][: region.size] for region in regions
    ]
    return pickle.loads(stream, buffers=buffers)


class _SharingPickler(cloudpickle.Pickler):
    def __init__(self, stream: IO[bytes], spill_file: IO[bytes]) -> None:
        super().__init__(stream, protocol=5, buffer_callback=self._store_buffer)
        self.spill_file = spill_file
        self.regions: list[FileRegion] = []
        self.mapped_files = _find_mapped_files()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ArrayRows):  # Its own __getstate__ would copy the selected rows into memory.
            return object.__new__, (type(value),), vars(value)
        is_plain_tensor = type(value) is torch.Tensor and value.is_cpu and not value.requires_grad
        if is_plain_tensor and value.layout == torch.strided and value.dtype in (torch.float32, torch.int64):
            return torch.from_numpy, (value.numpy(),)
        is_plain_array = type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject
        if is_plain_array and value.nbytes >= MIN_SHARED_BYTES:
            start, end = np.lib.array_utils.byte_bounds(value)
            span = pickle.PickleBuffer(np.asarray(_ByteSpan(value, start, end)))
            return np.ndarray, (value.shape, value.dtype, span, value.ctypes.data - start, value.strides)
        return super().reducer_override(value)

    def _store_buffer(self, buffer: pickle.PickleBuffer) -> bool:
        """Record where `buffer` can be mapped from. Returning True keeps it in the pickle instead."""
        content = np.frombuffer(buffer.raw(), np.uint8)
        if content.size < MIN_SHARED_BYTES:
            return True
        self.regions.append(FileRegion(*self._locate_buffer(content), content.size, content.flags.writeable))
        return False

    def _locate_buffer(self, content: np.ndarray) -> tuple[str | None, int]:
        """Return the path and offset of `content`, spilling it if no file holds it."""
        address = content.ctypes.data
        for start, region in self.mapped_files.items():
            if start <= address and address + content.size <= start + region.size:
                return region.path, region.offset + address - start
        offset = self.spill_file.seek((address - self.spill_file.tell()) % ALIGNMENT, os.SEEK_CUR)
        self.spill_file.write(content.data)
        return None, offset


class _ByteSpan:
    """The memory from address `start` to `end` that a strided `array` covers, as an array of bytes."""

    def __init__(self, array: np.ndarray, start: int, end: int) -> None:
        self.array = array  # Keeps the memory alive.
        data = (start, not array.flags.writeable)
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (end - start,), "data": data}


def _find_mapped_files() -> dict[int, FileRegion]:
    """Return this process's unmodified file mappings by start address. Only Linux lists them."""
    mappings = MAPPING_PATTERN.findall(os.fsdecode(MEMORY_MAPS.read_bytes()) if MEMORY_MAPS.exists() else "")
    return {
        int(start, 16): FileRegion(path, int(offset, 16), int(end, 16) - int(start, 16))
        for start, end, offset, path, modified_kilobytes in mappings
        if modified_kilobytes == "0" and Path(path).is_file()
    }
