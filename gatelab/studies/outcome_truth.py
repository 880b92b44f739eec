"""The ground truth of a suite with outcomes, and the predictions of its baselines."""

import numpy as np

from gatelab.datamodules.outcomes import compute_expected_costs
from gatelab.samples import Dataset, Suite, Table, Texts

LENGTH_BIN_COUNT = 10


def build_outcome_truth(suite: Suite) -> dict[str, np.ndarray]:
    """Return the arrays that `gatelab.metrics.outcomes` lists, each prefixed with `val_` and with `test_`.

    `baseline_NAME`, `[samples, experts]`, is the quality that a baseline predicts: `mean` from nothing,
    `lookup` from the `by=` column, and `length` from the decile of a text's length. Like `single_best`,
    the baselines are fitted on all earlier splits.
    """
    assert suite.outcomes is not None
    pool, sign = suite.experts[0], suite.outcomes.sign
    truth: dict[str, np.ndarray] = {}
    expected_costs = compute_expected_costs(suite)
    for split, dataset, earlier in (
        ("val", pool.val, [pool.train]),
        ("test", pool.test, [pool.train, pool.val]),
    ):
        assert dataset.quality is not None
        known = np.concatenate([np.asarray(part.quality) for part in earlier])
        means, shape = np.nanmean(known, 0), dataset.quality.shape
        arrays = {
            "quality": _estimate_unobserved(dataset.quality, means),
            "sign": np.full(len(dataset), sign),
            "oracle": sign * (sign * np.where(np.isnan(dataset.quality), means, dataset.quality)).max(1),
            "single_best": np.full(len(dataset), (sign * means).argmax()),
            "baseline_mean": np.broadcast_to(means, shape),
        }
        if dataset.cost is not None and expected_costs is not None:
            arrays["cost"] = np.where(np.isnan(dataset.cost), expected_costs, dataset.cost)
            arrays["expected_cost"] = np.broadcast_to(expected_costs, shape)
        if dataset.by is not None:
            arrays["baseline_lookup"] = _predict_key_means(
                np.concatenate([np.asarray(part.by) for part in earlier]), known, dataset.by
            )
        if (lengths := _measure_lengths(dataset)) is not None:
            known_lengths = np.concatenate([np.asarray(_measure_lengths(part)) for part in earlier])
            edges = np.quantile(known_lengths, np.linspace(0, 1, LENGTH_BIN_COUNT + 1)[1:-1])
            arrays["baseline_length"] = _predict_key_means(
                edges.searchsorted(known_lengths), known, edges.searchsorted(lengths)
            )
        truth |= {f"{split}_{name}": array for name, array in arrays.items()}
    return truth


def _estimate_unobserved(quality: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Replace unobserved outcomes by the doubly robust estimate, which leaves a complete column unchanged.

    Each deviation from the expert's mean is divided by the expert's observation rate. So the mean under any
    routing is unbiased if each expert's outcomes are missing at random.
    """
    is_observed = ~np.isnan(quality)
    rates = is_observed.mean(0)
    estimates = means + np.where(is_observed, quality - means, 0) / np.where(rates, rates, 1)
    return np.where(rates == 1, quality, estimates)


def _predict_key_means(known_keys: np.ndarray, known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return for each of `keys` the mean of the `known` rows with that key, or else of all known rows."""
    distinct, indices = np.unique(np.concatenate([known_keys, keys]), return_inverse=True)
    sums, counts = np.zeros((2, len(distinct), known.shape[1]))
    np.add.at(sums, indices[: len(known)], np.nan_to_num(known))
    np.add.at(counts, indices[: len(known)], ~np.isnan(known))
    return np.where(counts, sums / np.maximum(counts, 1), np.nanmean(known, 0))[indices[len(known) :]]


def _measure_lengths(dataset: Dataset) -> np.ndarray | None:
    raw = dataset.raw
    if isinstance(raw, Texts):
        return np.array(list(map(len, raw.load())))
    if isinstance(raw, Table) and raw.text_columns:
        return np.sum([raw.columns[name].fillna("").str.len() for name in raw.text_columns], axis=0)
    return None
