"""Training on the CPU: workers run in concurrent threads, and small modules are stacked."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

from gatelab.lightning_modules.backends.epoch_loop import EpochBackend, attribute_errors
from gatelab.lightning_modules.backends.kernel_replay import capture_kernels
from gatelab.lightning_modules.backends.worker import Member, Worker
from gatelab.lightning_modules.random_state import get_random_state, seed_all_generators
from gatelab.utils.compute import enable_onednn_matmul, flush_denormals, split_evenly
from gatelab.utils.seeds import derive_seed

# Thresholds on the bytes that one module's step saves for its backward pass. They come from
# `python -m benchmarks.stacking`. A rule on sizes, unlike a timing, selects the same path in every run.
MAX_STACKED_STEP_BYTES = 400_000
MAX_CAPTURED_STEP_BYTES = 8_000_000
MAX_STACK_SIZE = 16


@dataclass
class ThreadBackend(EpochBackend):
    """Threads share the global random generators, so workers that draw from them run serially.

    An eager worker's first epoch is serial, and shows whether it draws. Each serial epoch has its own seed,
    so results depend neither on `worker_count` nor on the other modules.

    Attributes:
        worker_count: The maximum number of threads.
    """

    worker_count: int = 1
    _draws_randomly: WeakKeyDictionary[Worker, bool] = field(default_factory=WeakKeyDictionary)

    def create_workers(self, members: Sequence[Member], step_bytes: int) -> list[Worker]:
        is_captured = step_bytes <= MAX_CAPTURED_STEP_BYTES and members[0].data.x.is_cpu
        is_stacked = is_captured and step_bytes <= MAX_STACKED_STEP_BYTES
        stacks = split_evenly(members, MAX_STACK_SIZE if is_stacked else 1)
        # A small module is stacked even when it is alone, so that its kernels never depend on the others.
        return [Worker(stack, capture_kernels if is_captured else None, is_stacked) for stack in stacks]

    def run_epoch(self, workers: Sequence[Worker], epoch: int) -> None:
        serial = [w for w in workers if not w.capture and self._draws_randomly.get(w, True)]
        concurrent = [worker for worker in workers if worker not in serial]
        thread_count = min(self.worker_count, len(concurrent))
        with enable_onednn_matmul(), ThreadPoolExecutor(self.worker_count) as pool:
            list((pool.map if thread_count > 1 else map)(partial(_run_worker, epoch=epoch), concurrent))
            for worker in serial:
                with seed_all_generators(derive_seed(worker.members[0].module.seed, f"epoch {epoch}")):
                    initial_state = get_random_state()
                    _run_worker(worker, epoch)
                    self._draws_randomly.setdefault(worker, get_random_state() != initial_state)


def _run_worker(worker: Worker, epoch: int) -> None:
    with attribute_errors(worker.members), flush_denormals():
        worker.set_learning_rates(epoch)
        worker.run_epoch()
