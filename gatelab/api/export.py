"""`export` and `onnx`: save a study's winner as a router."""

import dataclasses
from pathlib import Path
from typing import Any

from gatelab.analysis.estimator import Estimator
from gatelab.analysis.verdict import compute_verdict
from gatelab.api.export_budget import CostTarget
from gatelab.api.export_selection import select_trial
from gatelab.api.logging import print_status
from gatelab.api.output_paths import check_output_path, list_data_paths
from gatelab.gates import Gate, find_gate
from gatelab.models.gating.registry import find_gating, is_gating_class
from gatelab.routing.allowlist import Allow, Allowlist
from gatelab.routing.gate_storage import load_gate
from gatelab.routing.onnx_graph import export_onnx_graph
from gatelab.routing.store import ONNX_FILE, RouterStore
from gatelab.studies.config import WandbOptions
from gatelab.studies.routers.mixture import is_mixture, stage_mixture
from gatelab.studies.routers.staging import stage_trial
from gatelab.studies.study import Study
from gatelab.utils.errors import make_choice_error


def export(
    study: Any,
    router: str | Path,
    *,
    gate: str | type[Gate] | None = None,
    suite: str | None = None,
    encoder: str | None = None,
    partition: str | None = None,
    trial: str | None = None,
    budget: float | None = None,
    cost_weight: float | None = None,
    onnx: bool = False,
    replace: bool = False,
    wandb: str | None = None,
    quiet: bool = False,
) -> Path:
    """Save the best gate that stores no training samples as a router.

    Gates are ranked on validation data, over all encoders. The router is the fit of the first seed and fold.

    Args:
        study: A study's directory, a `Study`, or the result of `compare`.
        router: The output directory.
        gate: Export this gate or gating function at its best setting. A class or reference also says where
            the user's code is now.
        suite: Consider only this suite's leaderboards.
        encoder: Consider only this encoder, instead of the best one.
        partition: Consider only this partition's leaderboards.
        trial: Export exactly this trial: a key from the last column of results.csv.
        budget: With outcomes, the mean cost per sample. It selects the gate and sets its cost weight, both
            on validation data.
        cost_weight: With outcomes, the quality that one unit of cost is worth, instead of a budget.
        onnx: Also write the gate as an ONNX graph.
        replace: Replace an existing router. Nothing else is ever replaced.
        wandb: A W&B project that also gets the router, as a model artifact.
        quiet: Print no status messages.

    Returns:
        The router's directory.

    Raises:
        InputError: The selection is ambiguous, a user gate's code has changed, or `router` exists.
        ConnectionError: W&B did not confirm the artifact. The router has been written.
    """
    verdict = getattr(study, "verdict", None)  # as it was shown, even if the study has changed since
    study = Study(study) if isinstance(study, str | Path) else getattr(study, "study", study)
    store, wandb_options = RouterStore(router), WandbOptions(project=wandb)
    store.check_can_create(replace)
    target = CostTarget(Estimator(study), budget, cost_weight)
    gating = gate if is_gating_class(gate) else None
    is_name = gate is None or (isinstance(gate, str) and ":" not in gate)
    gate_type = None if gating or is_name else find_gate(gate)
    if trial:
        records = {
            record.key: record for record in study.load_records() if record.decision or is_mixture(record)
        }
        if not (record := records.get(trial)):
            raise make_choice_error("finished trial of a gate", trial, records)
        messages: list[str] = []
    else:
        filters = {"suite": suite, "encoder": encoder, "partition": partition}
        gate_name = find_gating(gating).name if gating else gate_type.name if gate_type else gate
        record, messages = select_trial(verdict or compute_verdict(study), gate_name, filters, target)
    data = study.load_data(record.data)
    check_output_path(store.directory, list_data_paths(data, study.directory), "the study's data")
    if data.shape.outcomes or target.is_set:
        rule = target.fit_rule(record)
        messages += target.describe_results(record, rule)
        record = dataclasses.replace(record, decision=dataclasses.asdict(rule))
    if is_mixture(record):
        manifest, fitted_gate = stage_mixture(store, study, record, gating)
    else:
        manifest, fitted_gate = stage_trial(store, study, record, gate_type)
    store.create(manifest, export_onnx_graph(fitted_gate, manifest.decision) if onnx else None, replace)

    if data.fold is not None:
        messages.append(
            f"This is the fit of fold {data.fold}, trained on {sum(data.counts['train']):,} samples. "
            "The verdict's figures are means over all folds."
        )
    if fitted_gate.uses.stored_samples:
        messages.append(f"{record.gate} stores encoded training samples: treat the router as that data.")
    print_status(quiet, f"Exported {record.label}, encoder {data.encoder}, to {store.directory}.", *messages)
    if wandb is not None:
        from gatelab.reports.wandb.publishing import upload_router

        print_status(
            quiet, f"Logged the model artifact {upload_router(study, record, store, wandb_options)}."
        )
    return store.directory


def onnx(router: str | Path, *, allow: Allow = False, quiet: bool = False) -> Path:
    """Write a router's gate as an ONNX graph. Any update of the router deletes the graph.

    Args:
        router: The router's directory.
        allow: User code that the router needs, as in `Router.load`.
        quiet: Print no status messages.

    Returns:
        The path of gate.onnx.

    Raises:
        InputError: The gate cannot be traced, or onnxruntime returns different scores.
    """
    store = RouterStore(router)
    with store.lock_for_update() as manifest:
        gate = load_gate(store, manifest, Allowlist(manifest, allow).resolve_gate())
        store.write_onnx_graph(export_onnx_graph(gate, manifest.decision))
    print_status(quiet, f"Wrote {store.directory / ONNX_FILE}.")
    return store.directory / ONNX_FILE
