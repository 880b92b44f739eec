"""Decides which gate trials run in one task, so that their modules can be stacked."""

from collections.abc import Hashable

import torch

from gatelab.datamodules import EncodedSuite
from gatelab.gates import BUILT_IN_GATES, PerExpertGate
from gatelab.studies.methods.gate.config import GateConfig
from gatelab.utils.digests import compute_digest
from gatelab.utils.seeds import use_seed

OPTIMIZER_KEYS = {f"train.{name}" for name in ("lr", "momentum", "weight_decay", "schedule", "step_epochs")}
MAX_DATA_BYTES = 2**27  # Each trial of a batch may hold its own copy of the training data.
MAX_CPU_MULTIPLICATIONS = 2_500_000  # Parameters times batch size. Larger steps gain nothing from a stack.


def get_stack_key(config: GateConfig, data: EncodedSuite) -> Hashable | None:
    """Return a key that is equal for trials that differ only in their seeds and the optimiser's values.

    Returns:
        None if the trial should run alone. On the CPU that includes users' gates, for which a process per
        trial matters more than the small gain: a crash then costs no other trial.
    """
    if not config.recipe or config.trainer.keys() - {"accelerator"} or data.train.x.nbytes > MAX_DATA_BYTES:
        return None
    if config.trainer.get("accelerator") == "cpu" or not torch.cuda.device_count():
        if config.gate.reference not in BUILT_IN_GATES:
            return None
        with use_seed(0):
            is_per_expert = issubclass(config.gate.cls, PerExpertGate)
            shape = data.shape.select_experts([0]) if is_per_expert else data.shape
            parameters = config.gate.build(shape, config.gate_settings).parameters()
        if sum(map(torch.numel, parameters)) * config.recipe.batch_size > MAX_CPU_MULTIPLICATIONS:
            return None
    architecture = {key: value for key, value in config.fit_values.items() if key not in OPTIMIZER_KEYS}
    return compute_digest(config.name, architecture)
