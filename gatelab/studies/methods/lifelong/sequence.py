"""Expert Gate's lifelong learning (Aljundi, Chakravarty and Tuytelaars 2017).

Tasks arrive one at a time. For task k, with Er_a the mean error of autoencoder a on k's validation data:

1. Train k's autoencoder.
2. Find the earlier task a with the highest relatedness, 1 - (Er_a - Er_k) / Er_k.
3. Start k's expert from a's: by Learning without Forgetting above `transfer.related`, else by fine-tuning.

Errors are on the scale of the gate's `error` setting: by default, the Euclidean norm of the residual.

Departure: the paper takes the gate's input statistics from ImageNet, which is also the first task to relate
to. Here the first task does both. If it is a *prior*, no samples are routed to it, as for ImageNet.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from gatelab.datamodules import EncodedSuite
from gatelab.gates.expert_gate import ExpertGate
from gatelab.lightning_modules.harness import Harness
from gatelab.models.transfer import TaskNetwork, TransferConfig, adapt_network
from gatelab.samples import Samples, Shape
from gatelab.utils.seeds import derive_seed, use_seed


@dataclass(frozen=True)
class TaskData:
    """One expert's data. It is a copy, so it gives no access to other experts' samples."""

    shape: Shape
    train: Samples
    val: Samples

    @property
    def name(self) -> str:
        """The expert's name."""
        return self.shape.names[0]

    @staticmethod
    def select(data: EncodedSuite, name: str) -> "TaskData":
        """Copy the training and validation samples of the expert `name`."""
        shape = data.shape.select_experts([data.shape.names.index(name)])
        return TaskData(shape, select_tasks(data.train, data, shape), select_tasks(data.val, data, shape))


@dataclass(frozen=True)
class TaskInitialization:
    """How a task's expert was initialized."""

    task: str
    relatedness: dict[str, float]  # to each earlier task, including the prior
    source: str | None
    method: Literal["from scratch", "fine-tuning", "LwF"]


class LifelongLearner:
    """Reads a task's data only during `learn`, and keeps only weights.

    With `has_prior`, the first task takes ImageNet's role, and no sample is routed to it.
    """

    gate: ExpertGate

    def __init__(
        self,
        harness: Harness,
        settings: Mapping[str, Any],
        transfer: TransferConfig,
        seed: int,
        has_prior: bool,
    ) -> None:
        self.harness, self.settings, self.transfer, self.seed = harness, settings, transfer, seed
        self.first_routed_index = int(has_prior)
        self.experts: dict[str, TaskNetwork] = {}

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks that samples are routed to, in the order of the scores' columns."""
        return tuple(self.experts)[self.first_routed_index :]

    def learn(self, task: TaskData) -> TaskInitialization:
        """Add the task's autoencoder and expert."""
        if self.experts:
            self.gate.add(task.name, task.train, self.harness, task.shape.class_names)
            values = compute_relatedness(self.gate.errors(task.val.x).mean(0)).tolist()
            relatedness = dict(zip(self.experts, values, strict=True))
            source = max(relatedness, key=relatedness.__getitem__)
            is_related = relatedness[source] > self.transfer.related
            arrival = TaskInitialization(
                task.name, relatedness, source, "LwF" if is_related else "fine-tuning"
            )
        else:
            with use_seed(self.seed):
                self.gate = ExpertGate(task.shape, **self.settings)
            self.harness.fit(self.gate, task.train)  # this fixes the gate's input statistics
            arrival = TaskInitialization(task.name, {}, None, "from scratch")

        initial = None if arrival.source is None else self.experts[arrival.source]
        network = self.train_network(initial, task.shape, task.train, lwf=arrival.method == "LwF")
        self.experts[task.name] = network.select_task(task.name)
        return arrival

    def train_network(
        self, source: TaskNetwork | None, tasks: Shape, data: Samples, lwf: bool
    ) -> TaskNetwork:
        """Train a copy of `source`. The task seeds it, so methods differ only in initialization and loss."""
        with use_seed(derive_seed(self.seed, tasks.names[-1])):
            return adapt_network(source, tasks, data, self.harness, self.transfer, lwf)

    def route(self, x: Tensor) -> Tensor:
        """Return each row's task as an index into `tasks`, `[batch]`."""
        return self.gate.scores(x)[:, self.first_routed_index :].argmax(1)

    def compute_confidence(self, x: Tensor, error: str) -> Tensor:
        """Return softmax(-error / temperature), `[batch, tasks]`, with errors on the scale `error`."""
        with use_seed(self.seed):
            rescaled = ExpertGate(self.gate.shape, **{**self.settings, "error": error})
        rescaled.load_state_dict(self.gate.state_dict())
        return rescaled.eval().scores(x)[:, self.first_routed_index :].softmax(1)


def select_tasks(samples: Samples, data: EncodedSuite, tasks: Shape) -> Samples:
    """Return the samples of the experts in `tasks`, with `expert` as an index into those."""
    indices = torch.tensor(
        [tasks.names.index(name) if name in tasks.names else -1 for name in data.shape.names]
    )
    renumbered = replace(samples, expert=indices[samples.expert])
    return renumbered[renumbered.expert >= 0]


def compute_relatedness(errors: Tensor) -> Tensor:
    """Return the last task's relatedness to each earlier one, from each autoencoder's mean error on it."""
    return 1 - (errors[:-1] - errors[-1]) / errors[-1]


def find_active_experts(confidence: Tensor, threshold: float) -> Tensor:
    """Mark the experts above `threshold`, and always the best one: among many, none may reach it."""
    is_best = torch.arange(confidence.shape[1]) == confidence.argmax(1, keepdim=True)
    return (confidence > threshold) | is_best
