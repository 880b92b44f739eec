"""Gate types for scikit-learn estimators."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from gatelab.gates.base import Gate
from gatelab.gates.gate_type import GateType
from gatelab.gates.scikit_learn import EstimatorGate
from gatelab.samples import Shape
from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.settings import PLAIN_TYPES, Setting, resolve_settings

PREFIX = "sklearn:"


@dataclass(frozen=True)
class EstimatorType(GateType):
    """A scikit-learn estimator as a gate type. Its settings are the estimator's parameters.

    `build` does not touch scikit-learn, so a saved gate loads with any version of it.
    """

    estimator: Any = None  # the user's instance; None for `sklearn:NAME`

    @property
    def schema(self) -> dict[str, Setting]:
        parameters = self.make_estimator({}).get_params(deep=False)
        return {
            name: Setting(Any, v if isinstance(v, PLAIN_TYPES) else None) for name, v in parameters.items()
        }

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.make_estimator({})) or "").partition("\n")[0]

    @property
    def code(self) -> list[Any]:
        parts = [self.estimator, *self.estimator.get_params().values()] if self.estimator is not None else []
        code = [type(part) if hasattr(part, "fit") else part for part in parts if not isinstance(part, type)]
        definitions = [each for each in code if inspect.isclass(each) or inspect.isfunction(each)]
        return [each for each in definitions if not each.__module__.startswith("sklearn.")]

    @cached_property
    def identity(self) -> dict[str, str]:
        """Digest of scikit-learn's version and of all parameters, including those of nested estimators."""
        import joblib
        import sklearn

        # Nested estimators appear through their own parameters, and functions through `code`.
        parameters = {
            name: type(value).__name__ if hasattr(value, "fit") else getattr(value, "__qualname__", value)
            for name, value in self.make_estimator({}).get_params().items()
            if not name.endswith(("steps", "estimators", "transformers"))
        }
        return {"estimator": compute_digest(sklearn.__version__, joblib.hash(parameters))}

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Validate `given`. Parameters that are not given keep the estimator's values."""
        resolve_settings(self.schema, given, "gate.")
        estimator = self.make_estimator(given)
        try:
            if hasattr(estimator, "_parameter_constraints"):
                estimator._validate_params()
        except ValueError as error:
            raise InputError(f"gate={self.name}: {error}") from error
        return dict(given)

    def build(self, shape: Shape, settings: Mapping[str, Any]) -> Gate:
        return EstimatorGate(shape, partial(self.make_estimator, settings))

    def make_estimator(self, settings: Mapping[str, Any]) -> Any:
        """Return a new, unfitted classifier or regressor with `settings` applied."""
        from sklearn.base import clone, is_classifier, is_regressor

        estimator = create_estimator(self.reference) if self.estimator is None else clone(self.estimator)
        if not (is_classifier(estimator) or is_regressor(estimator)):
            raise InputError(f"gate={self.name} is neither a classifier nor a regressor.")
        return estimator.set_params(**settings)


def find_estimator(gate: Any) -> EstimatorType:
    """Resolve `sklearn:NAME`, an estimator class, or an instance."""
    if isinstance(gate, str):
        return EstimatorType(gate, EstimatorGate, gate)
    estimator = gate() if isinstance(gate, type) else gate
    steps = [step for _, step in getattr(estimator, "steps", [("", estimator)])]
    label = "+".join(" ".join(repr(step).split()).removesuffix("()") for step in steps)
    return EstimatorType(PREFIX + label, EstimatorGate, PREFIX + type(estimator).__name__, estimator)


def create_estimator(reference: str) -> Any:
    name, classes = reference.removeprefix(PREFIX), list_estimators()
    if name not in classes:
        raise make_choice_error("scikit-learn classifier or regressor", name, classes)
    try:
        return classes[name]()
    except TypeError as error:
        raise InputError(f"gate={reference} has required arguments. Pass an instance from Python.") from error


@cache
def list_estimators() -> dict[str, type]:
    from sklearn.utils import all_estimators

    return dict(all_estimators(["classifier", "regressor"]))
