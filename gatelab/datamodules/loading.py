"""`load_suite` and `load_folds`, the entry points for every kind of suite source."""

from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningDataModule

from gatelab.datamodules.assembly import assemble_folds
from gatelab.datamodules.base import SamplesDataModule
from gatelab.datamodules.entries import EntryReader, has_subjects
from gatelab.datamodules.in_memory import convert_to_dataset, convert_to_experts
from gatelab.datamodules.outcome_suite import POOL_NAME, attach_outcome_spec, load_outcome_pool
from gatelab.datamodules.registry import DATASETS, SUITES
from gatelab.datamodules.suite_file import SuiteFile, read_suite_file
from gatelab.datamodules.user_source import build_user_source, is_user_source
from gatelab.samples import Dataset, Suite
from gatelab.samples.leaks.columns import exclude_leaky_columns, match_expert_columns
from gatelab.samples.splits import SplitRule
from gatelab.utils import references
from gatelab.utils.errors import InputError, make_choice_error, require_positive
from gatelab.utils.settings import convert_value

UNNAMED = "custom"


def load_suite(source: Any, **settings: Any) -> Suite:
    """Read a suite and split it into training, validation and test data.

    Args:
        source: As in `load_folds`.
        **settings: Any arguments of `load_folds` except `folds`, such as `split_seed` and `options`.

    Returns:
        The suite, with raw samples. If the reader option `fold` is set, its first fold.

    Raises:
        InputError: If the source cannot be read or split, or an argument is invalid.
    """
    return load_folds(source, folds=None, **settings)[0]


def load_folds(
    source: Any,
    *,
    folds: int | None = None,
    split: str | None = None,
    split_seed: int = 0,
    data_dir: str | Path | None = None,
    name: str | None = None,
    labels: bool = True,
    shared_labels: bool | None = None,
    train_samples: int | None = None,
    by_subject: bool = False,
    options: dict[str, Any] | None = None,
    arguments: dict[str, Any] | None = None,
    models: dict[str, Any] | None = None,
    unknown: Any = None,
    requires_owners: bool = True,
) -> list[Suite]:
    """Read a suite once, and split it for cross-validation.

    Each sample is tested in exactly one fold, and each fold takes its validation data from its own training
    part. Class indices and group ids are the same in all folds.

    Args:
        source: A built-in suite's name, a YAML file, a directory or table of experts, a mapping of
            expert name to data, or a LightningDataModule whose batches name their experts; or a class or
            function that builds one of these, also as `file.py:Name`.
        folds: Number of folds. The reader option `fold` selects a column with the user's own folds instead.
        split: "resplit" or "publisher". Defaults to the suite's rule, or else to the data's own split.
        split_seed: Seed of the split.
        data_dir: Directory of the built-in datasets. Defaults to `$GATELAB_DATA`, or else to the cache.
        name: Name of the suite in reports. Defaults to the file or directory name.
        labels: False hides the class labels without changing the split.
        shared_labels: Whether classes of the same name in different experts are one class.
        train_samples: Maximum number of training samples per expert.
        by_subject: Whether to keep each of HAR's subjects in one split.
        options: Reader options for the user's files. A YAML entry's own `options` take precedence.
        arguments: Keyword arguments for a `source` that is a class or function.
        models: Experts' models by expert name, each as `file.py:name` or `package.module:name`.
        unknown: Samples that no expert owns, as a path or as data in memory.
        requires_owners: If False, a dataset that names no experts is a suite of one expert.

    Returns:
        One suite per fold. Without folds, one suite whose `fold` is None.

    Raises:
        InputError: If the source cannot be read or split, or an argument is invalid.
    """
    require_positive(train_samples=train_samples)
    options = options or {}
    if is_user_source(source):
        default_name, source = build_user_source(source, arguments or {})
        name = name or default_name
    elif arguments:
        raise InputError(f"suite.arguments={arguments} applies only to a suite given as file.py:Class.")
    if isinstance(source, SamplesDataModule):
        source = replace(source.encoded.suite, encoder=source.encoded.encoder.name)
    if isinstance(source, Suite):
        split_settings = (folds, split, split_seed, not labels, train_samples, by_subject, options)
        if any(split_settings) or shared_labels is not None or unknown is not None:
            raise InputError("source is already split. Pass data settings to the call that first loads it.")
        return [_attach_models(replace(source, name=name or source.name), models or {})]

    if isinstance(source, str | Path):
        source = _resolve_source(source)
    suite_file = _get_suite_file(source)
    if suite_file.source:
        source = build_user_source(suite_file.source, {})[1]
    split = split or suite_file.split
    entries = suite_file.experts.values()
    if by_subject and not any(map(has_subjects, entries)):
        raise InputError(
            f"by_subject applies only to suites with har, not {suite_file.name}. Use group=COLUMN."
        )
    if options and entries and not any(entry.path for entry in entries):
        option = next(iter(options))
        raise InputError(f"{option}= applies to the user's own files, and {suite_file.name} has none.")

    reader = EntryReader(data_dir, options, by_subject)
    outcomes = None
    if entries:
        datasets = exclude_leaky_columns(reader.read_experts(suite_file))
    elif pool := load_outcome_pool(source, options, models or {}, use_folds=folds is None and split is None):
        datasets, outcomes = pool
    else:
        datasets = _read_experts(source, options, requires_owners)
        shared_labels = True if len(datasets) == 1 else shared_labels  # Class names then need no prefix.
    unknown_dataset = None
    if unknown is not None:
        unknown_dataset = convert_to_dataset(unknown, "The unknown data", annotated=False, **options)
    elif suite_file.unknown:
        unknown_dataset = reader.read_entry(suite_file.unknown, "unknown")
    if unknown_dataset:  # The experts' excluded columns apply to the unknown data, but not the reverse.
        unknown_dataset = match_expert_columns(unknown_dataset, datasets)
    suites = assemble_folds(
        name or str(suite_file.name),
        datasets,
        convert_value(split, SplitRule, "split") if split else None,
        split_seed,
        folds=folds,
        encoder=suite_file.encoder,
        shared_labels=suite_file.shared_labels if shared_labels is None else shared_labels,
        labels=labels,
        train_samples=train_samples,
        unknown=unknown_dataset.raw if unknown_dataset else None,
        notes=(*(suite_file.notes or ()), *reader.notes, *(unknown_dataset.notes if unknown_dataset else ())),
    )
    if outcomes:
        return [attach_outcome_spec(suite, outcomes) for suite in suites]
    file_models = {expert: entry.model for expert, entry in suite_file.experts.items() if expert in datasets}
    return [_attach_models(suite, file_models | (models or {})) for suite in suites]


def _read_experts(source: Any, options: Mapping[str, Any], requires_owners: bool) -> dict[str, Dataset]:
    from gatelab.samples.readers import NotASuiteError

    try:
        return convert_to_experts(source, **options)
    except NotASuiteError:
        if requires_owners:
            raise
    if (dataset := convert_to_dataset(source, "The data", **options)).y is None:
        raise InputError(f"{dataset.origin} has neither experts nor class labels. Name them with label=.")
    return exclude_leaky_columns({POOL_NAME: dataset})


def _resolve_source(source: str | Path) -> Path:
    """Return the source's path. A built-in name takes precedence over a directory of the same name."""
    if isinstance(source, str) and source in SUITES:
        return SUITES[source]
    path = Path(source).expanduser()
    if source and path.exists():
        return path.resolve()
    if isinstance(source, Path) or path.suffix or "/" in source:
        raise InputError(f"suite={path} does not exist. Correct the path, which is relative to {Path.cwd()}.")
    if source in DATASETS:
        raise InputError(
            f"{source} is a dataset, not a suite. Name it in a suite's YAML file, as in "
            f"experts: {{{source}: {{dataset: {source}}}}}, or choose from: {', '.join(sorted(SUITES))}."
        )
    similar_paths = get_close_matches(source, [entry.name for entry in Path().iterdir()], n=1)
    raise make_choice_error("suite", source, {*SUITES, *similar_paths})


def _get_suite_file(source: Any) -> SuiteFile:
    """Parse a YAML source. Any other source gets a `SuiteFile` with a name and no entries."""
    from gatelab.samples.readers.formats import split_suffix

    if not isinstance(source, Path):
        is_module = isinstance(source, LightningDataModule)
        return SuiteFile(experts={}, name=type(source).__name__ if is_module else UNNAMED)
    if source.suffix.lower() in (".yaml", ".yml") and not source.is_dir():
        return read_suite_file(source)
    return SuiteFile(experts={}, name=source.name if source.is_dir() else split_suffix(source.name)[0])


def _attach_models(suite: Suite, models: Mapping[str, Any]) -> Suite:
    expert_names = [expert.name for expert in suite.experts]
    for name in models.keys() - expert_names:
        raise make_choice_error("expert in models", name, expert_names)
    models = {name: references.make_absolute(m) if isinstance(m, str) else m for name, m in models.items()}
    return replace(suite, experts=tuple(replace(e, model=models.get(e.name, e.model)) for e in suite.experts))
