"""Convert arrays, data frames, lists and torch datasets to datasets."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gatelab.samples import Dataset, Form, ImageFiles, ImageList, Images, Raw, Texts
from gatelab.samples.image_decoding import decode_image, normalize_image
from gatelab.samples.leaks.columns import exclude_leaky_columns
from gatelab.samples.readers.arrays import convert_array
from gatelab.samples.readers.cells import build_column
from gatelab.samples.readers.experts import build_expert_datasets, check_listed_columns
from gatelab.samples.readers.formats.torch_tensors import convert_to_numpy
from gatelab.samples.readers.named_arrays import (
    SAMPLE_NAMES,
    add_annotations,
    convert_named_arrays,
    strip_split_affix,
)
from gatelab.samples.readers.options import Options, parse_options
from gatelab.samples.readers.paths import read_dataset, read_experts
from gatelab.samples.readers.roles import DEFAULT_NAMES, Role, parse_split
from gatelab.samples.readers.sheet import Sheet, flatten_columns
from gatelab.samples.readers.source import Source
from gatelab.samples.readers.summary_rows import drop_summary_rows
from gatelab.samples.readers.tables import convert_sheets
from gatelab.samples.table import normalize_name
from gatelab.utils.errors import InputError

SUPPORTED_TYPES = (
    "a path, an array or tensor, a pair (x, y), a data frame, a torch Dataset or DataLoader, "
    "or a list of texts, images or records"
)


def as_dataset(
    given: Any,
    *,
    name: str = "The data",
    expects: Form | None = None,
    owner: str | None = None,
    annotated: bool = True,
    partial: bool = False,
    **options: Any,
) -> Dataset:
    """Convert samples of any supported type to one dataset.

    Args:
        given: A path; an array or tensor; `(x, y)`; a mapping with the keys of an .npz file; a data frame;
            a torch `Dataset` or `DataLoader`; or a list of texts, records, arrays or images.
        name: The data's name in error messages.
        expects: A fitted encoder's `form`. Columns then keep the types that they had in training.
        owner: The expert whose rows to keep, if the expert column names several.
        annotated: If False, labels and other annotations are dropped, and their columns may be absent.
        partial: Whether this is one of several experts, which may lack a column in `features`, `ignore` or
            `categorical`. Call `check_listed_columns` on all of them afterwards.
        **options: The fields of `Options`.

    Returns:
        The samples with their annotations.

    Raises:
        InputError: If an option or the data is invalid.
    """
    if isinstance(given, Dataset):
        return given
    if isinstance(given, str | Path):
        return read_dataset(
            given, expects=expects, owner=owner, annotated=annotated, partial=partial, **options
        )
    converter = _Converter(name, parse_options(options, annotated, partial), expects or Form())
    source = converter.convert(given).scale_images(converter.expects).select_expert(owner)
    return (source if annotated else source.drop_annotations()).to_dataset()


def as_experts(given: Any, **options: Any) -> dict[str, Dataset]:
    """Convert data to one dataset per expert.

    Args:
        given: A path; a mapping from expert names to samples; or one dataset that names each sample's expert,
            in a column or array `expert` or as the third element of its items, optionally mapped by split.
        **options: The fields of `Options`.

    Returns:
        The datasets by expert name.

    Raises:
        InputError: If an option or the data is invalid.
    """
    if isinstance(given, str | Path):
        return read_experts(given, **options)
    if isinstance(given, Mapping) and not is_single_dataset(given, **options):
        datasets = {
            str(name): as_dataset(given[name], name=f"Expert {name!r}", partial=True, **options)
            for name in given
        }
        check_listed_columns(datasets.values(), options)
        return exclude_leaky_columns(datasets)
    converter = _Converter("The data", Options.from_mapping(options), Form(), has_experts=True)
    if isinstance(given, Mapping) and all(map(parse_split, given)):
        parts = [converter.convert(given[split]).assign_split(parse_split(split)) for split in given]
        source = Source.concatenate(parts, converter.origin)
    else:
        source = converter.convert(given)
    return build_expert_datasets(source.scale_images(Form()).split_by_expert(), converter.origin)


def is_single_dataset(given: Mapping[Any, Any], **options: Any) -> bool:
    """Return whether a mapping's keys are the arrays, columns or splits of one dataset, not expert names.

    Args:
        given: The mapping. It has arrays or columns if an expert or label key has repeating scalars.
        **options: The fields of `Options`.
    """
    if given and all(map(parse_split, given)):
        return True
    requested = (normalize_name(options[role]) for role in ("expert", "label") if options.get(role))
    names = {*DEFAULT_NAMES["expert"], *DEFAULT_NAMES["label"], *requested}
    for key, value in given.items():
        if strip_split_affix(key) in names and (isinstance(value, list) or hasattr(value, "__array__")):
            is_scalar = len(value) > 0 and (np.isscalar(next(iter(value))) or getattr(value, "ndim", 0) == 1)
            if (
                is_scalar
                and getattr(value, "ndim", 1) == 1
                and 2 * len(set(convert_to_numpy(value, key).tolist())) <= len(value)
            ):
                return True
    return False


@dataclass(frozen=True)
class _Converter:
    origin: str
    options: Options
    expects: Form
    has_experts: bool = False  # whether the third element of an item is its expert

    def convert(self, data: Any) -> Source:
        if isinstance(data, Raw):
            return Source(data, origin=self.origin)
        if _is_instance(data, "torch.utils.data", "DataLoader"):
            from gatelab.samples.readers.torch_data import unwrap_loader

            return Source.concatenate(list(map(self.convert, unwrap_loader(data))), self.origin)
        if isinstance(data, list) and data and _is_instance(data[0], "torch.utils.data", "DataLoader"):
            return Source.concatenate(list(map(self.convert, data)), self.origin)
        if _is_instance(data, "torch.utils.data", "TensorDataset"):
            return self._convert_parts(data.tensors)
        if _is_instance(data, "torch.utils.data", "Dataset"):
            from gatelab.samples.readers.torch_data import load_items

            return self._convert_items(*load_items(data))
        if _is_instance(data, "pandas", "DataFrame"):
            return self._convert_sheet(Sheet.from_frame(data, self.origin))
        if _is_instance(data, "gatelab.samples.samples", "Samples"):
            return self._convert_parts((data.x, data.y, data.expert))
        if isinstance(data, Mapping):
            is_record = data and all(value is None or np.isscalar(value) for value in data.values())
            return self._convert_items([data]) if is_record else self._convert_mapping(data)
        lengths = (2, 3) if self.has_experts else (2,)
        if (
            isinstance(data, tuple)
            and len(data) in lengths
            and not isinstance(data[0], str | Path | Image.Image)
        ):
            return self._convert_parts(data)
        if isinstance(data, Image.Image):
            return self._convert_items([data])
        if isinstance(data, Sequence) and not isinstance(data, str | bytes):
            return self._convert_items(data)
        if not (hasattr(data, "__array__") or hasattr(data, "toarray")):
            raise InputError(f"{self.origin} is of type {type(data).__name__}. Expected {SUPPORTED_TYPES}.")
        array = convert_to_numpy(data, self.origin)
        if array.dtype == object and array.ndim:
            return self._convert_items(array.tolist())
        return convert_array(array, self.origin, self.options, self.expects)

    def _convert_parts(self, parts: Sequence[Any], class_names: Any = None) -> Source:
        """Convert `(x,)`, `(x, y)` or `(x, y, expert)`."""
        roles: tuple[Role, ...] = ("label", "expert") if self.has_experts else ("label",)
        values = {
            role: convert_to_numpy(part, self.origin)
            for role, part in zip(roles, parts[1:], strict=False)
            if part is not None
        }
        return add_annotations(self.convert(parts[0]), values, class_names)

    def _convert_sheet(self, sheet: Sheet) -> Source:
        if not self.expects.kinds:  # A router returns one route for every row that its caller passes.
            sheet = drop_summary_rows(sheet, self.options.decimal)
        return Source.concatenate(list(convert_sheets([sheet], self.options, self.expects)), self.origin)

    def _convert_mapping(self, data: Mapping[str, Any]) -> Source:
        arrays = {
            name: self.convert(value).raw
            if normalize_name(name) in SAMPLE_NAMES
            else convert_to_numpy(value, self.origin)
            for name, value in data.items()
        }
        shapes: set[Any] = {getattr(array, "shape", ()) for array in arrays.values()}
        if len(shapes) == 1 and len(shape := shapes.pop()) == 1:  # the columns of a table
            columns = flatten_columns(
                zip(arrays, map(build_column, arrays.values()), strict=True), self.origin
            )
            return self._convert_sheet(Sheet(self.origin, columns, np.arange(shape[0]) + 1))
        return convert_named_arrays(arrays, self.origin, self.options, self.expects)

    def _convert_items(self, items: Sequence[Any], class_names: Any = None) -> Source:
        if not len(items):
            raise InputError(f"{self.origin} holds no samples.")
        first = items[0]
        for item_type in (str, Path, Image.Image, bytes, Mapping):
            if isinstance(first, item_type):
                self._check_item_types(items, item_type)
        if isinstance(first, str):
            return Source(Texts(items), origin=self.origin)
        if isinstance(first, Path):
            return Source(ImageFiles(items), {"id": build_column(list(map(str, items)))}, self.origin)
        if isinstance(first, Image.Image | bytes):
            load_image: Any = decode_image if isinstance(first, bytes) else normalize_image
            images = (load_image(item, f"{self.origin}, image {row}") for row, item in enumerate(items, 1))
            return Source(ImageList(map(np.asarray, images)), origin=self.origin)
        if isinstance(first, Mapping):
            if any(map(_is_array_or_image, first.values())):
                return self._convert_mapping({key: [item[key] for item in items] for key in first})
            return self._convert_sheet(Sheet.from_records(items, self.origin, range(1, len(items) + 1)))
        is_sequence = isinstance(first, tuple | list) and len(first) > 0
        if is_sequence and not isinstance(first[0], int | float | np.number | list):
            return self._convert_parts(list(map(list, zip(*items, strict=False))), class_names)
        return self._convert_arrays([convert_to_numpy(item, self.origin) for item in items])

    def _check_item_types(self, items: Sequence[Any], expected: type) -> None:
        for row, item in enumerate(items, 1):
            if not isinstance(item, expected):
                raise InputError(
                    f"{self.origin}, row {row} is a {type(item).__name__}, not a {expected.__name__}."
                )

    def _convert_arrays(self, arrays: list[np.ndarray]) -> Source:
        shapes = sorted({array.shape for array in arrays})
        if len(shapes) == 1:
            return convert_array(np.stack(arrays), self.origin, self.options, self.expects)
        images = [
            convert_array(array[None], f"{self.origin}, sample {row}", self.options, self.expects).raw
            for row, array in enumerate(arrays, 1)
        ]
        if not all(isinstance(image, Images) for image in images):
            raise InputError(f"{self.origin} mixes the shapes {shapes[0]} and {shapes[1]}. Only images may.")
        return Source(Raw.concatenate([ImageList([]), *images]), origin=self.origin)


def _is_instance(value: Any, module: str, class_name: str) -> bool:
    """Test a value's class without importing `module`, which is loaded already if the test can succeed."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], class_name))


def _is_array_or_image(value: Any) -> bool:
    return isinstance(value, Image.Image | np.ndarray) or _is_instance(value, "torch", "Tensor")
