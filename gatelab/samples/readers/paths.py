"""Read a path as one dataset, as a stream of chunks, or as one dataset per expert."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from gatelab.samples import Dataset, Form
from gatelab.samples.raw import iter_index_batches
from gatelab.samples.readers.data_file import DataFile
from gatelab.samples.readers.directories import (
    DOCUMENT_PATTERN,
    are_split_directories,
    describe_skipped_files,
    list_directory,
    read_directory,
)
from gatelab.samples.readers.errors import NotASuiteError
from gatelab.samples.readers.experts import build_expert_datasets, check_listed_columns
from gatelab.samples.readers.files import read_file, read_sheets
from gatelab.samples.readers.formats import SUFFIXES, SUPPORTED_INPUTS, get_suffix, split_suffix
from gatelab.samples.readers.formats.parquet import find_partition_keys
from gatelab.samples.readers.options import Options, PartialOptions, UnannotatedOptions, parse_options
from gatelab.samples.readers.roles import find_column, find_split, parse_split
from gatelab.samples.readers.source import Source
from gatelab.utils.errors import InputError, require_positive

NON_DATA_PATTERN = re.compile(r".*\.(md|rst|txt|pdf|html|log|py|ipynb|sh|ya?ml|toml|json)", re.IGNORECASE)


def read_dataset(
    path: str | Path,
    *,
    expects: Form | None = None,
    owner: str | None = None,
    annotated: bool = True,
    partial: bool = False,
    **options: Any,
) -> Dataset:
    """Read a file or directory as one dataset.

    Args:
        path: The file or directory.
        expects: A fitted encoder's `form`. Columns then keep the types that they had in training.
        owner: The expert whose rows to keep, if the expert column names several.
        annotated: If False, labels and other annotations are dropped, and their columns may be absent.
        partial: Whether this is one of several experts, which may lack a column in `features`, `ignore` or
            `categorical`. Call `check_listed_columns` on all of them afterwards.
        **options: The fields of `Options`.

    Returns:
        The samples with their annotations.

    Raises:
        InputError: If an option or the data is invalid. The message names the file and row.
    """
    settings = parse_options(options, annotated, partial)
    source = _read_source(resolve_path(path, expects), settings, expects or Form()).select_expert(owner)
    return (source if annotated else source.drop_annotations()).to_dataset()


def read_chunks(
    path: str | Path, size: int = 8192, *, expects: Form | None = None, **options: Any
) -> Iterator[Dataset]:
    """Stream a file or directory. Uncompressed CSV, Parquet, JSONL, .npy and images are not loaded whole.

    Args:
        path: The file or directory.
        size: The maximum number of samples per chunk.
        expects: A fitted encoder's `form`. Columns then keep the types that they had in training.
        **options: The fields of `Options`.

    Yields:
        Consecutive samples, with ids but no other annotations.

    Raises:
        InputError: If an option or the data is invalid. Earlier chunks may have been yielded.
    """
    require_positive(size=size)
    sample_count = 0
    for source in _iter_sources(
        resolve_path(path, expects), UnannotatedOptions.from_mapping(options), expects or Form(), size
    ):
        sample_count += len(source)
        dataset = source.drop_annotations().to_dataset()
        yield from (
            map(dataset.take, iter_index_batches(len(dataset), size)) if len(dataset) > size else [dataset]
        )
    if not sample_count:
        raise InputError(f"{path} holds no samples.")


def read_experts(path: str | Path, **options: Any) -> dict[str, Dataset]:
    """Read one dataset per expert.

    Args:
        path: A directory with one file or subdirectory per expert, or a file with an expert column.
        **options: The fields of `Options`.

    Returns:
        The datasets by expert name.

    Raises:
        InputError: If an option or the data is invalid, or there are fewer than two experts.
    """
    path, settings = resolve_path(path), Options.from_mapping(options)
    if path.is_dir() and (keys := find_partition_keys(path)):
        names = next(read_sheets(DataFile(path, settings, chunk_size=1))).columns
        if not settings.expert and not find_column("expert", names):
            settings = replace(settings, expert=keys[0])
        return build_expert_datasets(_read_source(path, settings, Form()).split_by_expert(), str(path))
    if not path.is_dir():
        return build_expert_datasets(_read_source(path, settings, Form()).split_by_expert(), str(path))
    settings = PartialOptions.from_mapping(options)
    subdirectories, files = list_directory(path)
    has_splits = are_split_directories(subdirectories, path)
    notes = list(describe_skipped_files(path, files)) if has_splits else []
    parts: dict[str, list[Source]] = {}
    for directory in [path / name for name in subdirectories] if has_splits else [path]:
        split = parse_split(directory.name) if has_splits else None
        for name, entry in _find_expert_paths(directory, notes).items():
            parts.setdefault(name, []).append(_read_source(entry, settings, Form()).assign_split(split))
    sources = {name: Source.concatenate(parts[name], f"{path} ({name})") for name in parts}
    if any("expert" in source.columns and len(source.split_by_expert()) > 1 for source in sources.values()):
        # The files are parts of one table with an expert column.
        table_parts = [source.assign_split(find_split(name)) for name, source in sources.items()]
        sources = Source.concatenate(table_parts, str(path)).split_by_expert()
    elif len(sources) > 1 and all(map(parse_split, sources)):
        raise NotASuiteError(f"{path} holds the splits of one dataset. Give each expert a file or directory.")
    datasets = build_expert_datasets(sources, str(path), notes)
    check_listed_columns(datasets.values(), options)
    return datasets


def resolve_path(path: str | Path, expects: Form | None = None) -> Path:
    """Expand `~` in a path, and raise an `InputError` if it does not exist."""
    path = Path(path).expanduser()
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises OSError if the name is too long)
        fix = "Correct the path."
        if expects and "text" in expects.kinds:
            fix = "A string is a path: pass texts in a file, or from Python as a list."
        raise InputError(f"There is no file or directory {path}. {fix}")
    return path


def _iter_sources(path: Path, options: Options, expects: Form, size: int | None) -> Iterator[Source]:
    is_directory = path.is_dir()
    sources = (
        read_directory(path, options, expects, size)
        if is_directory
        else read_file(DataFile(path, options, size), expects)
    )
    return (source.scale_images(expects) for source in sources)


def _read_source(path: Path, options: Options, expects: Form) -> Source:
    return Source.concatenate(list(_iter_sources(path, options, expects, None)), str(path))


def _find_expert_paths(directory: Path, notes: list[str]) -> dict[str, Path]:
    """Map expert names to paths, and append to `notes`. Refuse files of unknown formats."""
    subdirectories, files = list_directory(directory)
    paths = {name: directory / name for name in subdirectories}
    if len({name.partition("=")[0] for name in paths}) == 1 and all("=" in name for name in paths):
        paths = {unquote(name.partition("=")[2]): path for name, path in paths.items()}  # expert=north
    candidates = [
        name
        for name in files
        if get_suffix(name) in (*SUFFIXES, ".zip") and not DOCUMENT_PATTERN.fullmatch(name)
    ]
    data = [name for name in candidates if _is_data_file(directory / name)]
    if not data and not subdirectories:
        data = candidates
    skipped = [name for name in files if name not in data]
    if unsupported := [
        name for name in skipped if not (NON_DATA_PATTERN.fullmatch(name) or DOCUMENT_PATTERN.fullmatch(name))
    ]:
        raise NotASuiteError(
            f"{directory / unsupported[0]} is not an expert's data. Convert or move it. "
            f"Expected {SUPPORTED_INPUTS}."
        )
    notes += describe_skipped_files(directory, skipped)
    for name in data:
        path, expert = directory / name, split_suffix(name)[0]
        if paths.setdefault(expert, path) != path:
            raise InputError(f"{path} and {paths[expert]} would both be the expert {expert!r}. Rename one.")
    return dict(sorted(paths.items()))


def _is_data_file(path: Path) -> bool:
    """Return whether a supported file is data beyond doubt. Most .txt and .json files are documentation."""
    if path.suffix.lower() == ".json":
        with path.open("rb") as stream:
            return bool(re.match(rb"\W*\[\s*\{", stream.read(256)))
    return path.suffix.lower() != ".txt"
