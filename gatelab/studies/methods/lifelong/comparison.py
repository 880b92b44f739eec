"""Evaluates Expert Gate and the paper's baselines on one sequence of tasks and one seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, get_args

import torch
from torch import Tensor

from gatelab.datamodules import EncodedSuite
from gatelab.gates.expert_gate import TaskAutoencoder
from gatelab.gates.mlp import MLPGate
from gatelab.lightning_modules.harness import Harness
from gatelab.models.transfer import TaskNetwork
from gatelab.samples import Samples
from gatelab.studies.methods.lifelong.config import LifelongConfig
from gatelab.studies.methods.lifelong.sequence import (
    LifelongLearner,
    TaskData,
    TaskInitialization,
    find_active_experts,
    select_tasks,
)
from gatelab.utils.seeds import use_seed
from gatelab.utils.settings import get_schema

EARLY_TASK_COUNT = 3  # the paper also reports a sequence of its first three tasks
MLP_HIDDEN = (100,)
ERROR_SCALES = get_args(get_schema(TaskAutoencoder)["error"].annotation)

type Accuracies = dict[str, list[float]]  # by method, then by task


@dataclass(frozen=True)
class Coverage:
    """The effect of the activation threshold. Each value is a mean over tasks."""

    several: float  # the share of samples that activate more than one expert
    experts: float  # the number of experts that a sample activates
    reached: float  # the share that activate their own task's expert
    accuracy: float  # the share that this expert then answers correctly; as in the paper, nothing is fused


@dataclass(frozen=True)
class SequenceResult:
    """One seed's results. Accuracies are on test data."""

    seed: int
    arrivals: list[TaskInitialization]
    final: Accuracies
    early: Accuracies  # after the first three tasks; empty if there are only two
    coverage: dict[str, Coverage]  # by the error's scale

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "SequenceResult":
        """Restore a result from its `asdict` form."""
        arrivals = [TaskInitialization(**each) for each in stored["arrivals"]]
        coverage = {scale: Coverage(**each) for scale, each in stored["coverage"].items()}
        return SequenceResult(stored["seed"], arrivals, stored["final"], stored["early"], coverage)


class Baselines:
    """The methods that have no gate, and so are told each test sample's task. They store no data either."""

    def __init__(self, learner: LifelongLearner, prior: TaskNetwork | None) -> None:
        self.train_network, self.prior = learner.train_network, prior
        self.networks: dict[str, dict[str, TaskNetwork]] = {}  # by method, then by task

    def learn(self, task: TaskData) -> None:
        """Train each method's network for one more task."""
        for name, lwf in (("fine_tuned", False), ("lwf", True)):
            single = self.networks.get(f"one_{name}", {})
            latest = self.train_network(next(iter(single.values()), self.prior), task.shape, task.train, lwf)
            self.networks[f"one_{name}"] = dict.fromkeys([*single, task.name], latest)
            if self.prior or not lwf:
                separate = self.train_network(self.prior, task.shape, task.train, lwf) if single else latest
                self.networks.setdefault(f"oracle_{name}", {})[task.name] = separate


class SequenceExperiment:
    """Runs the sequence on construction."""

    def __init__(self, data: EncodedSuite, config: LifelongConfig, workers: int) -> None:
        self.data, self.config, sequence = data, config, config.sequence
        harness = Harness(config.recipe, config.trainer, workers)
        self.learner = LifelongLearner(
            harness, config.gate_settings, sequence.transfer, config.seed, bool(sequence.prior)
        )
        if sequence.prior:
            self.learner.learn(TaskData.select(data, sequence.prior))
        self.baselines = Baselines(self.learner, self.learner.experts.get(sequence.prior or ""))
        self.arrivals: list[TaskInitialization] = []
        self.early: Accuracies = {}
        for name in sequence.order_tasks(data.shape.names):
            task = TaskData.select(data, name)
            self.arrivals.append(self.learner.learn(task))
            self.baselines.learn(task)
            self.shape = data.shape.select_experts(
                [data.shape.names.index(task) for task in self.learner.tasks]
            )
            if len(self.arrivals) == EARLY_TASK_COUNT:
                self.early = self._compute_accuracies()

    def evaluate(self) -> SequenceResult:
        """Evaluate every method after the last task."""
        final = self.early if len(self.arrivals) == EARLY_TASK_COUNT else self._compute_accuracies()
        coverage = {scale: self._compute_coverage(scale) for scale in ERROR_SCALES}
        return SequenceResult(self.config.seed, self.arrivals, final, self.early, coverage)

    def _compute_accuracies(self) -> Accuracies:
        """On the tasks so far. Joint training and the MLP gate get all their data at once."""
        learner, tasks = self.learner, self.learner.tasks
        train, test = (
            select_tasks(samples, self.data, self.shape) for samples in (self.data.train, self.data.test)
        )
        with use_seed(self.config.seed):
            mlp = MLPGate(self.shape, MLP_HIDDEN, correct_sizes=False)
        Harness(mlp.recipe, self.config.trainer).fit(mlp, train)
        joint = learner.train_network(self.baselines.prior, self.shape, train, lwf=False)

        routes = {"gate": learner.route(test.x), "mlp_gate": mlp.scores(test.x).argmax(1)}
        answers, probabilities = _collect_answers(learner.experts, tasks, test.x)
        choices = routes | {"oracle": test.expert, "most_confident": probabilities.argmax(1)}
        correct = {f"{method}_routing": chosen == test.expert for method, chosen in routes.items()}
        correct |= {method: _select_column(answers, chosen) == test.y for method, chosen in choices.items()}
        for method, networks in (self.baselines.networks | {"joint": dict.fromkeys(tasks, joint)}).items():
            correct[method] = _check_owner_answers(networks, tasks, test)
        return {method: _average_by_task(values, test) for method, values in correct.items()}

    def _compute_coverage(self, error: str) -> Coverage:
        learner, test = self.learner, select_tasks(self.data.test, self.data, self.shape)
        active = find_active_experts(
            learner.compute_confidence(test.x, error), self.config.sequence.activation
        )
        reached = _select_column(active, test.expert)
        correct = _check_owner_answers(learner.experts, learner.tasks, test)
        columns = (active.sum(1) > 1, active.sum(1), reached, reached & correct)
        return Coverage(*(fmean(_average_by_task(column, test)) for column in columns))


def _collect_answers(
    networks: dict[str, TaskNetwork], tasks: Sequence[str], x: Tensor
) -> tuple[Tensor, Tensor]:
    """Every task's answer to every row, and its probability, each `[batch, tasks]`."""
    classes, probabilities = zip(*(networks[task].predict_class(x, task) for task in tasks), strict=True)
    return torch.stack(classes, dim=1), torch.stack(probabilities, dim=1)


def _check_owner_answers(networks: dict[str, TaskNetwork], tasks: Sequence[str], test: Samples) -> Tensor:
    return _select_column(_collect_answers(networks, tasks, test.x)[0], test.expert) == test.y


def _select_column(by_task: Tensor, chosen: Tensor) -> Tensor:
    return by_task.gather(1, chosen[:, None])[:, 0]


def _average_by_task(values: Tensor, test: Samples) -> list[float]:
    return (test.expert.bincount(values.double()) / test.expert.bincount()).tolist()
