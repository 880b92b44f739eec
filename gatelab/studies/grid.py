"""Expands a command's overrides into its options and trial configs, validating every key and value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from gatelab.datamodules import load_folds
from gatelab.encoders import get_encoder_class, get_encoder_name
from gatelab.lightning_modules import trainer
from gatelab.studies.config import DataConfig, RunOptions, TrialConfig, add_prefix, get_section, to_plain
from gatelab.studies.keys import Axes, KeyReader, Point, expand_axes, get_method_name
from gatelab.studies.methods import find_method
from gatelab.studies.methods.base import Grid, Method
from gatelab.studies.overrides import Overrides
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.settings import Setting, get_schema

MAX_TRIAL_COUNT = 100_000
RESERVED_SUITE_ARGUMENTS = ("data_dir", "name", "models", "requires_owners")  # of load_folds; not keys


@dataclass(frozen=True)
class Request:
    """A validated command.

    Attributes:
        method: Runs the trials.
        options: How the command runs.
        trials: One config for each point of the grid.
        grids: The gates or predictors that `trials` were expanded from.
        valid_keys: Every key that this command would have accepted.
    """

    method: Method
    options: RunOptions
    trials: list[TrialConfig]
    grids: list[Grid]
    valid_keys: set[str]

    @property
    def setting_count(self) -> int:
        """The number of trials that differ in more than their seed."""
        return len({compute_digest(trial.data.id, trial.name, trial.flat) for trial in self.trials})


def read_request(overrides: Overrides) -> Request:
    """Validate `overrides` and expand them into a grid of trials. No data is read.

    Raises:
        InputError: If a key or value is invalid, or the grid has more than 100,000 trials.
    """
    method_type = find_method(get_method_name(overrides))
    keys = KeyReader(method_type.get_defaults(overrides) | overrides)
    keys.valid.add("method")
    options = keys.read_dataclass(RunOptions)
    method = method_type(keys, options)
    data_axes, grids = _read_data_axes(keys, method), method.read_grids(keys)
    keys.reject_unread_keys()

    trial_count = sum(map(_count_points, data_axes)) * sum(_count_points(grid.axes) for grid in grids)
    if trial_count > MAX_TRIAL_COUNT:
        raise InputError(
            f"This grid has {trial_count:,} trials, and the limit is {MAX_TRIAL_COUNT:,}. Use gatelab sweep."
        )
    data_configs = [_make_data_config(point, method) for axes in data_axes for point in expand_axes(axes)]
    trials = [
        grid.make_config(data, point)
        for data, grid in product(data_configs, grids)
        for point in expand_axes(grid.axes)
    ]
    for arguments in {compute_digest(to_plain(trial.trainer)): trial.trainer for trial in trials}.values():
        if arguments:
            trainer.check_arguments(arguments)
    return Request(method, options, trials, grids, keys.valid)


def _read_data_axes(keys: KeyReader, method: Method) -> list[Axes]:
    """One grid for each encoder and partition, since each has its own keys."""
    suites, grids = keys.read_names("suite"), []
    encoders = [None if each is None else get_encoder_name(each) for each in keys.read_names("encoder")]
    for suite, encoder, partition in product(suites, encoders, method.read_partitions(keys)):
        if encoder is None and (given := get_section(keys.given, "encoder").keys() - {"name"}):
            raise InputError(f"encoder.{min(given)} needs the encoder named too, as in encoder=random_conv.")
        names = {"suite": [suite], "encoder": [encoder], "partition": [partition]}
        grids.append(names | keys.read_axes(_get_data_schema(method, encoder, partition)))
    return grids


def _get_data_schema(method: Method, encoder: str | None, partition: str) -> dict[str, Setting]:
    if partition not in method.partitions:
        raise make_choice_error("partition", partition, method.partitions)
    suite = {
        name: each for name, each in get_schema(load_folds).items() if name not in RESERVED_SUITE_ARGUMENTS
    }
    schema = add_prefix("suite", suite) | add_prefix("partition", get_schema(method.partitions[partition]))
    if encoder is not None:
        schema |= add_prefix("encoder", get_schema(get_encoder_class(encoder)))
    return schema


def _make_data_config(point: Point, method: Method) -> DataConfig:
    schema = _get_data_schema(method, point["encoder"], point["partition"])
    changed = {
        key: point[key]
        for key in point.keys() & schema
        if to_plain(point[key]) != to_plain(schema[key].default)
    }
    return DataConfig(
        suite=point["suite"],
        suite_settings=get_section(changed, "suite"),
        encoder=point["encoder"],
        encoder_settings=get_section(changed, "encoder"),
        partition=point["partition"],
        partition_settings=get_section(changed, "partition"),
    )


def _count_points(axes: Mapping[str, list[Any]]) -> int:
    return math.prod(map(len, axes.values()))
