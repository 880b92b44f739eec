"""Transfer from an existing expert: fine-tuning, and Learning without Forgetting (Li and Hoiem, 2016).

Both copy the source network's body, warm up a new head on it, and then train the two together. Learning
without Forgetting (LwF) also distils the source's heads on the new task's samples:

    loss = cross-entropy(new head) + weight * sum(KL(softmax(teacher / T) || softmax(student / T)))

Departure: the papers adapt a whole AlexNet. Here the encoder is frozen, and the body is a perceptron.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gatelab.models.recipe import Recipe
from gatelab.models.trainable import Train, Trainable
from gatelab.samples import Samples, Shape
from gatelab.utils.errors import InputError, require_positive


@dataclass(frozen=True)
class TransferConfig:
    """Architecture and training settings of the experts. Each field is also a `transfer.*` key."""

    related: float = 0.85  # above this relatedness, LwF; else fine-tuning
    distillation: float = 1.0  # the weight of LwF's second term
    temperature: float = 2.0  # the softmax temperature T
    hidden: tuple[int, ...] = (256, 256)
    warmup_epochs: int = 3  # of the new head alone
    epochs: int = 20
    batch_size: int = 64
    lr: float = 1e-3

    def __post_init__(self) -> None:
        positive = ("temperature", "warmup_epochs", "epochs", "batch_size", "lr")
        require_positive(**{f"transfer.{name}": getattr(self, name) for name in positive})
        if not self.distillation >= 0:
            raise InputError(f"transfer.distillation must be at least 0, not {self.distillation}.")
        if min(self.hidden, default=0) < 1:
            raise InputError(f"transfer.hidden must list one or more sizes above 0, not {list(self.hidden)}.")

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.epochs, self.batch_size, "adamw", self.lr, weight_decay=0.01)


class Body(nn.Module):
    """Hidden layers shared by tasks. Batch norm is omitted: its statistics would drift to a new task."""

    mean: Tensor
    std: Tensor

    def __init__(self, x: Tensor, hidden: Sequence[int]) -> None:
        super().__init__()
        # The std is pooled: a feature that is nearly constant in `x` may vary widely in a later task.
        self.register_buffer("mean", x.mean(0))
        self.register_buffer("std", (x - self.mean).square().mean().sqrt().clamp(min=1e-12))
        sizes = pairwise([x.shape[1], *hidden])
        self.layers = nn.Sequential(*(layer for size in sizes for layer in (nn.Linear(*size), nn.ReLU())))
        self.width = hidden[-1]

    def forward(self, x: Tensor) -> Tensor:
        return self.layers((x - self.mean) / self.std)


class Head(nn.Linear):
    """The output layer of `task`, with one logit for each class index in `classes`."""

    classes: Tensor

    def __init__(self, width: int, task: str, classes: Sequence[int]) -> None:
        super().__init__(width, len(classes))
        self.task = task
        self.register_buffer("classes", torch.tensor(classes))


class TaskNetwork(nn.Module):
    """A shared body with one head per task."""

    def __init__(self, body: Body, heads: Sequence[Head]) -> None:
        super().__init__()
        self.body, self.heads = body, nn.ModuleList(heads)

    def get_head(self, task: str) -> Head:
        return next(head for head in self.heads if isinstance(head, Head) and head.task == task)

    def select_task(self, task: str) -> "TaskNetwork":
        """Return a network that shares this body and has only the head of `task`."""
        return TaskNetwork(self.body, [self.get_head(task)])

    def forward(self, x: Tensor, task: str) -> Tensor:
        return self.get_head(task)(self.body(x))

    @torch.no_grad()
    def predict_class(self, x: Tensor, task: str) -> tuple[Tensor, Tensor]:
        """Return the most probable class of `task` and its probability, both `[batch]`."""
        probability, column = self(x, task).softmax(1).max(1)
        return self.get_head(task).classes[column], probability


class Adaptation(Trainable):
    """A copy of `source` with a new head per task in `tasks`. A sample trains only its task's head."""

    owners: Tensor
    classes: Tensor

    def __init__(self, source: TaskNetwork, tasks: Shape, transfer: TransferConfig) -> None:
        super().__init__(tasks)
        self.transfer, self.uses_distillation = transfer, False
        self.teacher = copy.deepcopy(source).requires_grad_(False)
        self.body, self.old_heads = copy.deepcopy(source.body), copy.deepcopy(source.heads)
        pairs = zip(tasks.names, tasks.classes, strict=True)
        self.new_heads = nn.ModuleList(Head(self.body.width, task, classes) for task, classes in pairs)
        outputs = torch.tensor(
            [(index, label) for index, classes in enumerate(tasks.classes) for label in classes]
        )
        self.register_buffer("owners", outputs[:, 0].clone())
        self.register_buffer("classes", outputs[:, 1].clone())

    def loss(self, batch: Samples) -> Tensor:
        features, is_task_output = self.body(batch.x), self.owners == batch.expert[:, None]
        logits = torch.cat([head(features) for head in self.new_heads], dim=1).masked_fill(
            ~is_task_output, -torch.inf
        )
        loss = F.cross_entropy(logits, (is_task_output & (self.classes == batch.y[:, None])).byte().argmax(1))
        if self.uses_distillation:
            teacher_features = self.teacher.body(batch.x)
            for head, teacher in zip(self.old_heads, self.teacher.heads, strict=True):
                divergence = compute_distillation_loss(
                    head(features), teacher(teacher_features), self.transfer.temperature
                )
                loss = loss + self.transfer.distillation * divergence
        return loss


def compute_distillation_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """Return the mean KL divergence from teacher to student at `temperature`, for `[batch, classes]`."""
    student, teacher = (F.log_softmax(scores / temperature, dim=1) for scores in (logits, teacher_logits))
    return F.kl_div(student, teacher, reduction="batchmean", log_target=True)


def adapt_network(
    source: TaskNetwork | None, tasks: Shape, data: Samples, train: Train, transfer: TransferConfig, lwf: bool
) -> TaskNetwork:
    """Train a network for `tasks`, starting from `source`. Several tasks are trained jointly.

    Args:
        source: The network to copy, which is not modified, or `None` for random initialisation.
        tasks: Names and classes of the new tasks.
        data: Training samples, whose `expert` is an index into `tasks`.
        train: The training function.
        transfer: Architecture and training settings.
        lwf: Distil the source's heads (LwF) instead of fine-tuning.

    Returns:
        A network in evaluation mode, with the heads of `source` and one head per new task.
    """
    module = Adaptation(source or TaskNetwork(Body(data.x, transfer.hidden), []), tasks, transfer)
    module.old_heads.requires_grad_(False)
    if source:
        module.body.requires_grad_(False)
        train(module, data, recipe=replace(transfer.recipe, epochs=transfer.warmup_epochs))
    module.uses_distillation = lwf
    module.body.requires_grad_(True)
    module.old_heads.requires_grad_(lwf)
    train(module, data, recipe=transfer.recipe)
    heads = [head for head in (*module.old_heads, *module.new_heads) if isinstance(head, Head)]
    return TaskNetwork(module.body, heads).eval()
