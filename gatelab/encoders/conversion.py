"""Conversion of raw images, vectors and tables to tensors or strings."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gatelab.samples import Form, ImageList, Images, Table, Texts, Vectors
from gatelab.utils.errors import InputError


def get_feature_count(raw: Vectors | Table) -> int:
    """Return the width of vectors, or the column count of a table."""
    return raw.width if isinstance(raw, Vectors) else len(raw.names)


def convert_to_matrix(raw: Vectors | Table, form: Form) -> Tensor:
    """Return float64 `[sample_count, feature_count]`, with a table's columns in their training order."""
    if isinstance(raw, Vectors):
        return torch.from_numpy(raw.array)
    columns = raw.columns
    header = next((header for header in form.headers if set(header) == set(columns)), None)
    if header is None:
        raise form.make_mismatch_error(f"a {raw.describe()}")
    if raw.categorical or raw.text_columns or raw.frame.isna().any(axis=None):
        raise InputError(
            f"The input is a {raw.describe()}, with categories, text or empty cells. "
            "These need encoder=table, which requires every expert's data to be a table."
        )
    return torch.from_numpy(np.stack([columns[name].to_numpy(np.float64) for name in header], axis=1))


def extract_texts(raw: Texts | Table, column_names: Sequence[str]) -> list[str]:
    """Return the texts, or for a table each row's cells in `column_names`, joined by newlines."""
    if isinstance(raw, Texts):
        return raw.strings
    if not column_names:
        raise InputError(
            f"The encoder takes texts, but the {raw.describe()} has none. Name one with text=COLUMN."
        )
    columns = [column for name, column in sorted(raw.columns.items()) if name in column_names]
    cells = [column.astype("str").fillna("").tolist() for column in columns] or [[""] * len(raw)]
    return ["\n".join(filter(None, row)) for row in zip(*cells, strict=True)]


def resize_images(images: Images | ImageList, form: Form, side: int, colour: bool) -> Tensor:
    """Return uint8 `[sample_count, 3 if colour else 1, side, side]`."""
    if isinstance(images, ImageList) and form.only_size == (side, side):
        # No training image was resized, so a file of another size is outside the training distribution.
        for image in images.iter_batches(1):
            if image.load()[0].size != (side, side):
                raise form.make_mismatch_error(image.describe())
    pixels = torch.from_numpy(np.ascontiguousarray(images.resize((side, side), colour)))
    return pixels.permute(0, 3, 1, 2) if colour else pixels[:, None]
