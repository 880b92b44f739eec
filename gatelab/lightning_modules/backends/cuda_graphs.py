"""Training on a GPU: each stack's step is one CUDA graph, replayed on the stack's own stream."""

import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch

from gatelab.lightning_modules.backends.epoch_loop import EpochBackend, attribute_errors
from gatelab.lightning_modules.backends.worker import Member, Step, Worker
from gatelab.lightning_modules.random_state import seed_all_generators
from gatelab.utils.compute import split_evenly
from gatelab.utils.seeds import derive_seed

MAX_STACK_BYTES = 2**30  # saved for the backward pass, over all members
STREAM_COUNT = 16


@dataclass
class CudaGraphBackend(EpochBackend):
    """A small step costs far more to launch than to run, so all modules that can be stacked are."""

    _streams: dict[int, torch.cuda.Stream] = field(default_factory=dict)

    def measure_step(self, member: Member) -> int | None:
        """A step that synchronises with the host, for example to copy a CPU tensor, cannot be captured."""
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
        try:
            return super().measure_step(member)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def create_workers(self, members: Sequence[Member], step_bytes: int) -> list[Worker]:
        stacks = split_evenly(members, max(1, MAX_STACK_BYTES // max(1, step_bytes)))
        return [Worker(stack, capture_graph, is_stacked=len(stack) > 1) for stack in stacks]

    def run_epoch(self, workers: Sequence[Worker], epoch: int) -> None:
        with torch.cuda.device(workers[0].device):
            stale_flags = [worker.set_learning_rates(epoch) for worker in workers]
            if any(stale_flags) or not any(worker.sums for worker in workers):
                # Destroying a graph frees the cuBLAS workspace of its stream, which other graphs may share.
                for worker in workers:
                    worker.replay = None
                torch.cuda.empty_cache()  # a capture cannot reuse the memory of destroyed graphs
            torch.cuda.synchronize()
            for index, worker in enumerate(workers):
                if (slot := index % STREAM_COUNT) not in self._streams:
                    self._streams[slot] = torch.cuda.Stream()
                seed = derive_seed(worker.members[0].module.seed, f"epoch {epoch}")
                seeding = nullcontext() if worker.capture else seed_all_generators(seed)
                with attribute_errors(worker.members), torch.cuda.stream(self._streams[slot]), seeding:
                    worker.run_epoch()
            torch.cuda.synchronize()


def capture_graph(step: Step) -> Step:
    """Capture `step` on the current stream, run it once, and return its replay, or else `step`."""
    graph = torch.cuda.CUDAGraph()
    replay: Step = graph.replay
    try:
        graph.capture_begin()  # `torch.cuda.graph` would synchronise every other stream
        try:
            step()
        finally:
            graph.capture_end()
    except RuntimeError:  # an operator that does not support capture
        replay = step
    replay()
    return replay
