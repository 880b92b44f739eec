from dataclasses import replace

import pytest

from gatelab.gates import Recipe, find_gate
from gatelab.lightning_modules.harness import Harness
from gatelab.utils.seeds import use_seed

REDUCED_SETTINGS = {
    "ridge": {"width": 300},
    "mlp": {"hidden": (32,)},
    "generalist": {"hidden": (32,)},
    "kernel": {"landmarks": 100},
    "forest": {"trees": 10},
    "boosting": {"iterations": 10},
    "pairwise": {"trees": 30},
    "ensemble": {"members": ["linear", "density"]},
}


@pytest.fixture(scope="session")
def fit_gate():
    """Return a function that fits a gate by name, with reduced sizes for speed."""

    def fit(name, shape, data, seed=0, epochs=None, **settings):
        gate_type = find_gate(name)
        recipe = gate_type.cls.recipe or Recipe()
        with use_seed(seed):
            gate = gate_type.build(shape, REDUCED_SETTINGS.get(name, {}) | settings)
        return Harness(replace(recipe, epochs=epochs or recipe.epochs)).fit(gate, data)

    return fit
