"""The metric registry. One entry here adds a metric to trials, `metric=`, intervals, reports and W&B."""

from gatelab.metrics import diagnostics, gating, outcomes
from gatelab.metrics.objectives import END_TO_END, OWNERSHIP, ClassAccuracy
from gatelab.metrics.spec import Arrays, EvaluatedSplit, MetricSpec
from gatelab.utils.errors import make_choice_error

DEFAULT_METRIC = "balanced_accuracy"

_SPECS = [
    # A leaderboard on which no row has the requested metric uses the first of these that some row has.
    OWNERSHIP.define_metric("balanced_accuracy", "balanced accuracy", balanced=True).assign_table(
        "leaderboard", "balanced"
    ),
    OWNERSHIP.define_metric("routing_accuracy", "routing accuracy").assign_table("leaderboard", "routing"),
    END_TO_END.define_metric("end_to_end_accuracy", "end-to-end accuracy").assign_table(
        "end_to_end", "end to end"
    ),
    ClassAccuracy("fine").define_metric("fine_accuracy", "fine accuracy").assign_table("fine", "fine"),
    ClassAccuracy("fine_given_expert")
    .define_metric("fine_given_expert", "fine accuracy given the owner")
    .assign_table("fine", "given the expert"),
    MetricSpec(
        "unknown_auroc",
        "unknown AUROC",
        higher_is_better=True,
        unit="number",
        compute_values=diagnostics.compute_unknown_auroc,
        requires=("level", "unknown_level"),
        table="rejection",
    ),
    MetricSpec(
        "unknown_rejection_rate",
        "unknown rejection rate",
        higher_is_better=True,
        compute_values=diagnostics.compute_unknown_rejections,
        requires=("unknown_rejected",),
        heading="unknown rejected",
        table="rejection",
    ),
    MetricSpec(
        "calibration_error",
        "calibration error",
        higher_is_better=False,
        compute_values=diagnostics.compute_calibration_error,
        requires=("expert", "confidence"),
        table="rejection",
    ),
    MetricSpec(
        "false_rejection_rate",
        "false rejection rate",
        higher_is_better=None,
        compute_values=diagnostics.compute_false_rejections,
        requires=("rejected",),
        heading="known rejected",
        table="rejection",
    ),
    MetricSpec(
        "routing_error",
        "routing error",
        higher_is_better=None,
        compute_values=diagnostics.compute_routing_errors,
        requires=("expert", "answer"),
        heading="routing errors",
        table="end_to_end",
    ),
    MetricSpec(
        "expert_error",
        "expert error",
        higher_is_better=None,
        compute_values=diagnostics.compute_expert_errors,
        requires=("expert", "answer"),
        heading="expert errors",
        table="end_to_end",
    ),
    MetricSpec(
        "owner_nmi",
        "owner NMI",
        higher_is_better=True,
        unit="number",
        compute_values=gating.compute_owner_nmi,
        requires=("first_expert",),
        table="gating",
    ),
    MetricSpec(
        "max_load",
        "maximum load",
        higher_is_better=None,
        compute_values=gating.compute_max_load,
        requires=("assignments",),
        heading="max load",
        table="gating",
    ),
    # Routing by outcomes.
    MetricSpec(
        "quality",
        "quality",
        True,
        "number",
        outcomes.compute_quality,
        ("choice",),
        table="leaderboard",
        follows_direction=True,
    ),
    MetricSpec("cost", "cost", None, "significant", outcomes.compute_cost, ("choice",), table="leaderboard"),
    MetricSpec(
        "gap_closed",
        "gap closed",
        True,
        "number",
        outcomes.compute_gap_closed,
        ("choice",),
        pools_folds=True,
        table="leaderboard",
    ),
    MetricSpec(
        "apgr",
        "APGR",
        True,
        "number",
        outcomes.compute_apgr,
        ("quality",),
        table="leaderboard",
        pools_folds=True,
    ),
    MetricSpec(
        "aiq",
        "AIQ",
        True,
        "number",
        outcomes.compute_aiq,
        ("quality",),
        pools_folds=True,
        table="leaderboard",
        follows_direction=True,
    ),
    MetricSpec(
        "single_best_quality",
        "single best expert",
        None,
        "number",
        outcomes.compute_single_best_quality,
        ("choice",),
        baseline_of="quality",
    ),
    MetricSpec(
        "oracle_quality",
        "oracle",
        None,
        "number",
        outcomes.compute_oracle_quality,
        ("choice",),
        baseline_of="quality",
    ),
    # Baselines and costs, which methods measure.
    MetricSpec(
        "oracle_accuracy", "oracle accuracy", None, heading="oracle router", baseline_of="end_to_end_accuracy"
    ),
    MetricSpec(
        "single_model_accuracy",
        "single model accuracy",
        None,
        heading="one model on everything",
        baseline_of="end_to_end_accuracy",
    ),
    MetricSpec(
        "most_confident_accuracy",
        "most confident expert's accuracy",
        None,
        heading="most confident expert",
        baseline_of="end_to_end_accuracy",
    ),
    MetricSpec("fit_seconds", "fit time", False, "seconds", heading="fit", table="leaderboard"),
    MetricSpec("fit_cpu_seconds", "fit CPU time", False, "seconds"),
    MetricSpec("add_seconds", "time to add", False, "seconds"),
    MetricSpec("latency_ms", "latency", False, "milliseconds", table="leaderboard"),
    MetricSpec("batch_us_per_sample", "time per sample in a batch", False, "microseconds"),
    MetricSpec("full_tree_us_per_sample", "full tree's time per sample", None, "microseconds"),
    MetricSpec("size_bytes", "size", False, "bytes", table="leaderboard"),
    MetricSpec("parameters", "parameters", False, "count"),
    MetricSpec("dead_experts", "dead experts", False, "number", heading="dead", table="gating"),
    MetricSpec("collapsed", "collapsed", False, "count"),
    MetricSpec("routing_stability", "routing stability", None, heading="stability", table="gating"),
    MetricSpec("active_experts", "active experts", False, "number", heading="experts run", table="gating"),
    MetricSpec("active_parameters", "active parameters", False, "count", table="gating"),
    MetricSpec("epochs", "epochs", None, "count"),
    MetricSpec("branches_run", "branches run", None, "count"),
]
METRICS = {spec.name: spec for spec in _SPECS}


def get_selection_metric(name: str) -> MetricSpec:
    """Return the metric that `metric=name` selects the winner by.

    Raises:
        InputError: If no selectable metric has this name.
    """
    selectable = [spec.name for spec in METRICS.values() if spec.selectable]
    if name not in selectable:
        raise make_choice_error("value of metric", name, selectable)
    return METRICS[name]


def compute_metrics(truth: Arrays, predictions: Arrays) -> dict[str, float]:
    """Compute every metric that applies to one trial.

    Args:
        truth: The ground truth, with names prefixed by `val_` or `test_`.
        predictions: The trial's per-sample predictions, named likewise.

    Returns:
        Each selectable metric on validation data as `val_NAME`, and every metric on test data as `NAME`.
    """
    metrics = {}
    for split_name, prefix in (("val", "val_"), ("test", "")):
        split = EvaluatedSplit.select(split_name, truth, predictions)
        for spec in METRICS.values():
            if (spec.selectable or split_name == "test") and (values := spec.evaluate(split)):
                metrics[prefix + spec.name] = values.compute_mean()
    return metrics
