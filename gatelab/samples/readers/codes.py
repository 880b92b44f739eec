"""Convert annotation columns to NumPy codes and strings, without a Python loop over the rows."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gatelab.samples.readers.cells import Column, concatenate_strings, convert_to_strings


def factorize(column: Column) -> tuple[NDArray[np.int64], pa.Array]:
    """Return each cell's index into the distinct trimmed strings (-1 if it is empty), and those strings."""
    if pa.types.is_dictionary(column.type):  # Its dictionary may hold values that no cell has.
        column = column.cast(column.type.value_type)
    # Only the distinct cells are converted to strings, of which some may then be equal or empty.
    cells = pa.chunked_array(column).combine_chunks().dictionary_encode()
    strings = convert_to_strings(cells.dictionary).dictionary_encode()
    return strings.indices.take(cells.indices).fill_null(-1).to_numpy().astype(np.int64), strings.dictionary


def encode_distinct_values(column: Column) -> NDArray[np.int64]:
    """Return a code per distinct value, `[rows]`, with -1 for empty cells."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # A row counter needs no hash table.
        if not column.null_count and (np.diff(np.asarray(column.cast(pa.int64()))) > 0).all():
            return np.arange(len(column))
    strings = concatenate_strings([convert_to_strings(column)]).dictionary_encode()
    return strings.indices.fill_null(-1).to_numpy().astype(np.int64)


def convert_to_string_array(column: Column) -> NDArray[np.str_]:
    """Convert cells to a NumPy array of trimmed strings, `[rows]`. An empty cell is ""."""
    if pa.types.is_nested(column.type):
        return np.array(list(map(str, column.to_pylist())))
    strings = concatenate_strings([convert_to_strings(column)]).fill_null("")
    if not pc.all(pc.string_is_ascii(strings)).as_py():
        return np.array(strings.to_pylist())
    # ASCII bytes are code points, so padding gives NumPy's layout about five times faster.
    width = max(1, pc.max(pc.binary_length(strings)).as_py())
    padded = pc.ascii_rpad(strings, width, "\0").buffers()[2]
    return np.frombuffer(padded, np.uint8, len(strings) * width).astype(np.uint32).view(f"U{width}")
