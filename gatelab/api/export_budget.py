"""The cost weight of an exported router, and how its gate does at that weight."""

from dataclasses import dataclass
from statistics import fmean

from gatelab.analysis.estimator import Estimator
from gatelab.analysis.intervals import Interval, compute_mean_interval
from gatelab.analysis.rows import Row
from gatelab.analysis.sampling import SamplingDesign
from gatelab.metrics.frontier import take_chosen
from gatelab.routing.outcome_decision import OutcomeDecision
from gatelab.routing.outcome_rule import OutcomeRule, validate_budget
from gatelab.studies.records import TrialRecord
from gatelab.utils.errors import InputError


@dataclass(frozen=True)
class CostTarget:
    """Sets the cost weight of trials with outcomes, from their stored predictions.

    Attributes:
        estimator: Reads the study.
        budget: The mean cost per sample. It sets the weight on validation data.
        cost_weight: The weight itself. If neither is given, a trial keeps its own.
    """

    estimator: Estimator
    budget: float | None = None
    cost_weight: float | None = None

    def __post_init__(self) -> None:
        if self.budget is not None and self.cost_weight is not None:
            raise InputError(
                "budget and cost_weight cannot be combined, since a budget sets the cost weight."
            )

    @property
    def is_set(self) -> bool:
        """Whether a budget or a cost weight was given."""
        return self.budget is not None or self.cost_weight is not None

    def fit_rule(self, record: TrialRecord) -> OutcomeRule:
        """Return the trial's decision rule at this target.

        Raises:
            InputError: The trial has no outcomes or no costs, or the budget is below the cheapest expert's.
        """
        data = self.estimator.study.load_data(record.data)
        if not data.shape.outcomes:
            raise InputError(
                f"budget and cost_weight need the experts' quality and cost, and {data.suite} has none."
            )
        rule = OutcomeRule(**record.decision or {})
        if self.cost_weight is not None:
            return OutcomeDecision(rule, []).with_cost_weight(self.cost_weight).rule
        if self.budget is None:
            return rule
        validate_budget(self.budget, rule.costs, data.shape.names)
        split = self.estimator.load_split(record, "val")
        return rule.fit_budget(split.predictions["quality"], split.truth["cost"], self.budget)

    def compute_validation_score(self, row: Row) -> float:
        """Return the row's mean signed quality, minus its weighted cost if `cost_weight` is given."""
        scores = []
        for record in row.finished:
            means = self.compute_means(record, rule := self.fit_rule(record), "val")
            penalty = self.cost_weight * means["cost"].mean if self.cost_weight else 0
            scores.append(rule.sign * means["quality"].mean - penalty)
        return fmean(scores)

    def compute_means(self, record: TrialRecord, rule: OutcomeRule, split_name: str) -> dict[str, Interval]:
        """Return the mean `quality` and, if it is known, `cost` of the routes that `rule` gives a split."""
        split = self.estimator.load_split(record, split_name)
        selected = rule.choose(split.predictions["quality"])
        design = SamplingDesign(len(selected), groups=split.truth.get("group"))
        return {
            name: compute_mean_interval(take_chosen(split.truth[name], selected)[None], design)
            for name in ("quality", "cost")
            if name in split.truth
        }

    def describe_results(self, record: TrialRecord, rule: OutcomeRule) -> list[str]:
        """Return status messages with the cost weight, and with the validation and test means at it."""
        lines = [] if rule.costs is None else [f"The cost weight is {rule.cost_weight:.6g}."]
        for split_name, title in (("val", "Expected, from validation data"), ("test", "On test data")):
            means = (
                f"{name} {value.mean:.4g} (95% interval {value.low:.4g} to {value.high:.4g})"
                for name, value in self.compute_means(record, rule, split_name).items()
            )
            lines.append(f"{title}: {', '.join(means)}.")
        return lines
