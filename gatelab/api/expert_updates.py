"""`add` and `remove`: update a per-expert router without modifying its other experts."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from gatelab.api.calibrate import commit_update
from gatelab.api.logging import print_status
from gatelab.api.output_paths import check_output_path
from gatelab.routing.allowlist import Allow, Allowlist
from gatelab.routing.gate_storage import load_gate
from gatelab.routing.manifest import Manifest
from gatelab.routing.store import RouterStore
from gatelab.studies.routers import calibration
from gatelab.studies.routers.new_expert import fit_new_expert
from gatelab.utils.errors import InputError, make_choice_error


def add(
    router: str | Path,
    name: str,
    data: Any,
    *,
    model: Any = None,
    calibrate: Any = (),
    held_out: bool = False,
    allow: Allow = False,
    quiet: bool = False,
    **options: Any,
) -> None:
    """Add an expert. Its data is split and fitted with the settings that the other experts had.

    The expert gets its own rejection threshold. Confidences and offsets depend on every expert's data:
    without `calibrate`, confidences are withheld, and a router with offsets cannot be updated.

    Args:
        router: The directory of a router with a per-expert gate.
        name: The new expert's name.
        data: Its samples: a path, or data in memory.
        model: Its function, `nn.Module` or `file.py:name`. By default, a classifier is trained.
        calibrate: The other experts' data, as `gatelab.calibrate` takes it.
        held_out: No expert was fitted on `calibrate`, so use all of it.
        allow: User code that the router needs, as in `Router.load`.
        quiet: Print no status messages.
        **options: Reader options, such as `label="species"`.

    Raises:
        InputError: The gate is trained jointly, `name` is taken, or the data does not suit the router.
    """
    store, sources = RouterStore(router), calibrate if isinstance(calibrate, list | tuple) else [calibrate]
    check_output_path(store.directory, [data, *sources], "the data")
    with store.lock_for_update() as manifest:
        _check_can_add(manifest, name, model, has_calibration_data=bool(sources))
        allowlist = Allowlist(manifest, allow)
        gate_type = allowlist.resolve_gate()
        encoder = store.load_encoder(manifest.encoder, allowlist.resolve_encoder)
        previous_form = encoder.form
        dataset = calibration.read_expert_data(manifest, encoder, name, data, options)
        encoder.extend_form(dataset.raw)
        samples = sources and calibration.load_calibration_data(manifest, encoder, sources, held_out, options)
        splits = train, val, test = calibration.repeat_split(manifest, name, dataset)
        print_status(quiet, *(f"Note: {note}" for note in train.notes))

        manifest, test_scores = fit_new_expert(store, manifest, gate_type, encoder, name, splits, model)
        if encoder.form != previous_form:
            manifest = replace(manifest, encoder=store.stage_encoder(encoder))
        if samples:
            gate = load_gate(store, manifest, gate_type)
            manifest = calibration.refit_decision_rule(manifest, gate, encoder, samples | {name: [val.raw]})
        commit_update(store, manifest, quiet)

    lines = [f"Added {name}, fitted on {len(train):,} samples. There are {len(manifest.experts)} experts."]
    if (expert := manifest.experts[-1]).threshold is not None:
        rejected = float((test_scores + expert.offset < expert.threshold).float().mean())
        lines.append(f"{rejected:.1%} of its {len(test):,} test samples score below its rejection threshold.")
    directory, source = shlex.quote(str(store.directory)), shlex.quote(f"{name}=INPUT")
    lines.append(f"To count the samples that are routed to it, run: gatelab match {directory} INPUT")
    if not manifest.calibrated:
        lines.append(f"To restore confidences, run: gatelab calibrate {directory} SUITE {source}")
    print_status(quiet, *lines)


def remove(router: str | Path, name: str, *, quiet: bool = False) -> None:
    """Remove an expert and its files. The other experts keep their scores, offsets and thresholds.

    Args:
        router: The directory of a router with a per-expert gate.
        name: The expert's name.
        quiet: Print no status messages.

    Raises:
        InputError: The gate is trained jointly, or `name` is unknown or is the last expert.
    """
    store = RouterStore(router)
    with store.lock_for_update() as manifest:
        _require_per_expert_gate(manifest)
        if name not in manifest.names:
            raise make_choice_error("expert", name, manifest.names)
        if not (remaining := [expert for expert in manifest.experts if expert.name != name]):
            raise InputError(f"Cannot remove {name}: a router needs at least one expert.")
        # Scorers store class indices, so a removed class leaves an empty name instead of shifting them.
        removed_classes = set(manifest.experts[manifest.names.index(name)].classes)
        removed_classes -= {index for expert in remaining for index in expert.classes}
        class_names = ["" if i in removed_classes else label for i, label in enumerate(manifest.class_names)]
        commit_update(store, replace(manifest, experts=remaining, class_names=class_names), quiet)
    print_status(quiet, f"Removed {name}. There are {len(remaining)} experts.")


def _require_per_expert_gate(manifest: Manifest) -> None:
    if manifest.outcome_rule:
        raise InputError(
            "This router's cost weight and qualities were fitted on all experts' outcomes, so a change of "
            "experts needs a refit: run gatelab compare with the new quality= columns, and export again."
        )
    if not manifest.experts[0].scorer:
        raise InputError(
            f"{manifest.gate} is trained on all experts jointly, so a change of experts needs a refit: run "
            "gatelab compare on the new suite and export again. Per-expert gates, such as density, need none."
        )


def _check_can_add(manifest: Manifest, name: str, model: Any, has_calibration_data: bool) -> None:
    _require_per_expert_gate(manifest)
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise InputError(f"name={name!r} is not a valid expert name; expected non-empty printable text.")
    if name in manifest.names:
        raise InputError(f"There is already an expert named {name!r}. To replace it, remove it first.")
    if manifest.balanced and not has_calibration_data:
        raise InputError(
            "This router has offsets (see balance=), and fitting the new expert's offset needs the other "
            "experts' data. Pass it with --calibrate SUITE."
        )
    if model is None and all(expert.model for expert in manifest.experts):
        raise InputError(f"Every expert has a user model. Pass one for {name} with --model FILE.py:NAME.")
