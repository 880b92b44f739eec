"""`calibrate`: refit a router's offsets, temperature and rejection threshold."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gatelab.api.logging import print_status
from gatelab.api.output_paths import check_output_path
from gatelab.routing.allowlist import Allow, Allowlist
from gatelab.routing.gate_storage import load_gate
from gatelab.routing.manifest import Manifest
from gatelab.routing.mixture import MIXTURE_REFERENCE
from gatelab.routing.store import ONNX_FILE, RouterStore
from gatelab.studies.routers.calibration import load_calibration_data, refit_decision_rule
from gatelab.utils.errors import InputError


def calibrate(
    router: str | Path,
    *data: Any,
    held_out: bool = False,
    balance: bool | None = None,
    false_rejection: float | None = None,
    allow: Allow = False,
    quiet: bool = False,
    **options: Any,
) -> None:
    """Refit the decision rule of a router. Its gate is not refitted.

    Args:
        router: The router's directory.
        *data: Suites, `NAME=INPUT` strings and mappings from name to samples, which together cover every
            expert. Pass what the experts were fitted on: the split is repeated and its validation part used.
        held_out: No expert was fitted on `data`, so use all of it.
        balance: Fit one offset per expert. By default, the router's current setting.
        false_rejection: The fraction of known samples to reject. By default, the router's current setting.
        allow: User code that the router needs, as in `Router.load`.
        quiet: Print no status messages.
        **options: Reader options, such as `label="species"`.

    Raises:
        InputError: An expert has no data, or its data has changed. The router is left unchanged.
    """
    store = RouterStore(router)
    check_output_path(store.directory, data, "the data")
    with store.lock_for_update() as manifest:
        if manifest.reference == MIXTURE_REFERENCE:
            raise InputError(
                f"{router} is a mixture. Its experts own no data, so it has nothing to calibrate."
            )
        if manifest.outcome_rule:
            raise InputError(
                f"{router} routes by quality and cost, so it has no confidences or thresholds to calibrate. "
                "To change its cost, export again with --budget, or route with --cost-weight."
            )
        manifest = replace(
            manifest,
            balance=manifest.balance if balance is None else balance,
            false_rejection=manifest.false_rejection if false_rejection is None else false_rejection,
        )
        allowlist = Allowlist(manifest, allow)
        encoder = store.load_encoder(manifest.encoder, allowlist.resolve_encoder)
        gate = load_gate(store, manifest, allowlist.resolve_gate())
        samples = load_calibration_data(manifest, encoder, data, held_out, options)
        commit_update(store, refit_decision_rule(manifest, gate, encoder, samples), quiet)
    sample_count = sum(len(raw) for name in manifest.names for raw in samples[name])
    print_status(quiet, f"Calibrated {len(manifest.experts)} experts on {sample_count:,} samples.")


def commit_update(store: RouterStore, manifest: Manifest, quiet: bool) -> None:
    """Write an updated router, and report if that deletes its ONNX graph."""
    had_onnx_graph = (store.directory / ONNX_FILE).exists()
    store.commit(manifest)
    if had_onnx_graph:
        print_status(quiet, f"Deleted the outdated {ONNX_FILE}. Run gatelab onnx to write it again.")
