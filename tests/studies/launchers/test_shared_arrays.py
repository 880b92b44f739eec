import sys
import tempfile

import numpy as np
import pytest
import torch

from gatelab.samples import Vectors
from gatelab.studies.launchers.shared_arrays import dump_shared, load_shared


def pickle_and_restore(value):
    """Return the unpickled value, the size of the pickle and the size of the spill file."""
    with tempfile.TemporaryFile() as spill_file:
        pickled = dump_shared(value, spill_file)
        return load_shared(pickled, spill_file.fileno()), len(pickled), spill_file.tell()


def test_large_arrays_stay_out_of_the_pickle_and_keep_their_layout():
    tensor, array = torch.randn(300, 200), np.arange(90_000.0).reshape(300, 300)
    value = [tensor, tensor.T, array[::-1, 1::2], np.array(["a"]), torch.ones(2, dtype=torch.bfloat16)]
    loaded, pickle_size, _ = pickle_and_restore(value)
    assert pickle_size < 5000
    assert all(actual.tolist() == expected.tolist() for actual, expected in zip(loaded, value, strict=True))
    assert loaded[1].stride() == (1, 200) and loaded[0].data_ptr() % 64 == tensor.data_ptr() % 64


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's file mappings")
def test_a_memory_mapped_file_is_not_copied_unless_it_was_modified(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(100_000, dtype=np.float32))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="c")
    (tensor, read_only), _, spill_size = pickle_and_restore(
        (torch.from_numpy(mapped)[7:], np.load(tmp_path / "x.npy", mmap_mode="r"))
    )
    assert (tensor[0], read_only[-1], spill_size) == (7, 99_999, 0)
    tensor[0] = -1
    assert mapped[7] == 7

    rows, _, spill_size = pickle_and_restore(Vectors(mapped.reshape(100, -1)).take(np.arange(50, 100)))
    assert (rows.array[0, 0], spill_size) == (50_000, 0)

    mapped[0] = 42
    assert pickle_and_restore(mapped)[0][0] == 42
