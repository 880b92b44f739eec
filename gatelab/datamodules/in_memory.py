"""Converts Python objects, including a user's LightningDataModule, to datasets."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from pytorch_lightning.utilities.model_helpers import is_overridden
from pytorch_lightning.utilities.seed import isolate_rng

from gatelab.datamodules.datasets.base import DatasetModule
from gatelab.samples import SPLITS, Dataset, Raw, Split
from gatelab.samples.splits import get_labels
from gatelab.utils.errors import InputError


def convert_to_dataset(data: Any, name: str, **options: Any) -> Dataset:
    """Read one expert's data under a fixed seed, because `setup` and transforms often draw random numbers.

    Args:
        data: A LightningDataModule, or anything that `as_dataset` accepts.
        name: How error messages refer to `data`.
        **options: Reader options.

    Returns:
        The samples. A LightningDataModule's loaders define `Dataset.split`.

    Raises:
        InputError: If `data` cannot be read.
    """
    from gatelab.samples.readers import as_dataset

    if isinstance(data, DatasetModule):
        return data.dataset
    with use_fixed_seed():
        if not isinstance(data, LightningDataModule):
            return as_dataset(data, name=name, **options)
        loaders = [
            (split, loader) for split, items in _collect_loaders(data, name).items() for loader in items
        ]
        parts = [as_dataset(loader, name=f"{name}, {split}", **options) for split, loader in loaders]
    splits = [SPLITS.index(split) for split, _ in loaders]
    return _concatenate_parts(parts, splits, f"{name}, a {type(data).__name__}")


def convert_to_experts(data: Any, **options: Any) -> dict[str, Dataset]:
    """Read every expert's data, and run the column leak checks.

    Args:
        data: A LightningDataModule whose batches name their experts, a mapping of expert name to data, or
            anything else that `as_experts` accepts.
        **options: Reader options.

    Raises:
        InputError: If `data` cannot be read, or has fewer than two experts.
    """
    from gatelab.samples.readers import as_experts, is_single_dataset

    if isinstance(data, Mapping) and not is_single_dataset(data, **options):
        if len(data) < 2 or len(set(map(str, data))) < len(data):
            raise InputError(f"A suite needs two or more experts with distinct names; got {list(data)}.")
        data = {
            name: convert_to_dataset(data[name], f"Expert {str(name)!r}", partial=True, **options)
            for name in data
        }
    if isinstance(data, list):
        raise InputError('Name each expert and its data in a mapping, such as {"cats": cats, "dogs": dogs}.')
    with use_fixed_seed():
        if isinstance(data, LightningDataModule):
            return _read_datamodule_experts(data, options)
        return as_experts(data, **options)


@contextmanager
def use_fixed_seed() -> Iterator[None]:
    """Seed the generators of Python, NumPy and torch within the block, and restore them afterwards."""
    with isolate_rng(include_cuda=False):
        for set_seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            set_seed(0)
        yield


def _read_datamodule_experts(module: LightningDataModule, options: Mapping[str, Any]) -> dict[str, Dataset]:
    from gatelab.samples.readers import NotASuiteError, as_experts

    class_name = type(module).__name__
    loaders = _collect_loaders(module, class_name)
    try:
        datasets = as_experts(loaders, **options)
    except InputError as error:
        has_no_experts = isinstance(error, NotASuiteError)
        reason = "Its batches do not name two or more experts." if has_no_experts else error
        raise (NotASuiteError if has_no_experts else InputError)(
            f"Cannot read {class_name} as a suite, which needs batches (x, y, expert) or dicts with the "
            f"keys x and expert. {reason}"
        ) from error
    if (names := getattr(module, "expert_names", None)) is None:
        return datasets
    names_by_index = {str(index): str(name) for index, name in enumerate(names)}
    renamed = {names_by_index.get(key, key): dataset for key, dataset in datasets.items()}
    if len(renamed) < len(datasets) or not renamed.keys() <= set(names_by_index.values()):
        raise InputError(
            f"{class_name}.expert_names is {list(names)}; expected a distinct name for each of the experts "
            f"{', '.join(datasets)}."
        )
    return renamed


def _collect_loaders(module: LightningDataModule, name: str) -> dict[Split, list[Any]]:
    """Return the loaders of each split that `module` defines."""
    loaders = {}
    module.prepare_data()
    module.setup("fit")
    for split in SPLITS:
        if not is_overridden(hook := f"{split}_dataloader", module):
            continue
        if split == "test":
            module.setup("test")
        if (result := getattr(module, hook)()) is not None:
            loaders[split] = list(result) if isinstance(result, list | tuple) else [result]
    if not any(loaders.values()):
        raise InputError(f"{name} is a LightningDataModule without a train_dataloader.")
    return {split: items for split, items in loaders.items() if items}


def _concatenate_parts(parts: list[Dataset], splits: list[int], origin: str) -> Dataset:
    """Concatenate the loaders' datasets, matching classes by name."""
    if len({part.y is None for part in parts}) > 1:
        raise InputError(f"{origin}, has labels in only some of its loaders; expected all or none.")
    names = dict.fromkeys(name for part in parts for name in part.class_names)
    indices = {name: index for index, name in enumerate(names)}
    y = [np.array([indices[name] for name in part.class_names])[get_labels(part)] for part in parts if names]
    groups = [part.group * len(parts) + index for index, part in enumerate(parts) if part.group is not None]
    return Dataset(
        Raw.concatenate([part.raw for part in parts]),
        np.concatenate(y) if y else None,
        tuple(names),
        group=np.concatenate(groups) if len(groups) == len(parts) else None,
        split=np.repeat(splits, list(map(len, parts))) if len(set(splits)) > 1 else None,
        origin=origin,
        notes=tuple(note for part in parts for note in part.notes),
    )
