"""Users' classes and callables, named as `path/to/file.py:Name` or `package.module:Name`."""

import ast
import hashlib
import importlib
import sys
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from io import BytesIO
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from gatelab.utils.digests import compute_digest
from gatelab.utils.errors import InputError, make_choice_error

FILE_MODULE_PREFIX = "gatelab_user_"
LIBRARIES = ("gatelab", "torch", "builtins")
OUTPUT_PACKAGES = ("analysis", "api", "cli", "reports", "reproductions")  # they only read trials


def load_reference(reference: str) -> Any:
    """Import what `reference` names, which runs the user's code. Raises `InputError` if that fails."""
    location, _, name = reference.rpartition(":")
    if not location or not name:
        raise InputError(f"{reference!r} must look like path/to/file.py:Name or package.module:Name.")
    try:
        module = (
            _import_file(Path(location)) if location.endswith(".py") else importlib.import_module(location)
        )
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{location} could not be imported: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise make_choice_error(
            f"name in {location}", name, [n for n in vars(module) if not n.startswith("_")]
        )
    return getattr(module, name)


def make_absolute(reference: str) -> str:
    """Return the same reference, in a form that is valid in any working directory."""
    location, _, name = reference.rpartition(":")
    return f"{Path(location).expanduser().resolve()}:{name}" if location.endswith(".py") else reference


def get_reference(value: Any) -> str:
    """Return the reference that loads a class or function. For an instance, return `<ClassName>`."""
    if not hasattr(value, "__qualname__"):
        return f"<{type(value).__name__}>"
    module = sys.modules.get(value.__module__)
    from_file = value.__module__ == "__main__" or value.__module__.startswith(FILE_MODULE_PREFIX)
    location = getattr(module, "__file__", None) if from_file else None
    return make_absolute(f"{location or value.__module__}:{value.__qualname__}")


def compute_source_digest(*objects: Any) -> str:
    """Return a digest of the files that define `objects`, and of the sibling files that they import."""
    return compute_digest([list_source_digests(each) for each in objects])


def is_user_code(value: Any) -> bool:
    """Return False for a class or function that gatelab, torch or Python's built-ins define."""
    return _get_package(value.__module__) not in LIBRARIES


@cache
def compute_library_digest() -> str:
    """Return a digest of the part of gatelab's source that determines a trial's results."""
    root = Path(__file__).parents[1]
    paths = (
        path for path in sorted(root.rglob("*.py")) if path.relative_to(root).parts[0] not in OUTPUT_PACKAGES
    )
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def _get_package(module_name: str) -> str:
    return module_name.partition(".")[0]


def list_source_digests(value: Any) -> list[str]:
    """Return the digest of each file that `compute_source_digest` covers for one class or function."""
    module = value if isinstance(value, ModuleType) else sys.modules.get(value.__module__)
    path = Path(getattr(module, "__file__", None) or "")
    if module is None or not path.is_file():
        return [_CodePickler.dumps(value).hex()]  # defined in a notebook, so only its pickle holds its code
    return sorted(_read_module_digest(each) for each in _find_local_modules(module))


class _CodePickler(cloudpickle.Pickler):
    """A pickle to compare, not to load: running the same cell again, in any kernel, gives the same bytes."""

    IGNORED_MEMBERS = ("__firstlineno__", "__slotnames__", "__annotations__")

    @classmethod
    def dumps(cls, value: Any) -> bytes:
        cls(file := BytesIO()).dump(value)
        return file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # without its cell's name and lines
            return tuple, ([value.co_code, value.co_consts, value.co_names, value.co_varnames],)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # Without the random id that each definition of a class gets.
            members = {
                name: value for name, value in reduced[2][0].items() if name not in self.IGNORED_MEMBERS
            }
            return tuple, ([value.__name__, value.__bases__],), members
        return reduced


@cache
def _read_module_digest(module: ModuleType) -> str:
    """The file is read once, because a later edit does not change the code that this process runs."""
    return compute_digest(Path(str(module.__file__)).read_bytes().hex())


@cache
def _find_local_modules(start: ModuleType) -> set[ModuleType]:
    """Return `start` and the modules under its directory that it imports, directly or not."""
    directory = Path(str(start.__file__)).parent
    modules, pending = {start}, [start]
    while pending:
        for name in _list_imported_names(pending.pop()):
            if _get_package(name) in LIBRARIES and _get_package(name) != _get_package(start.__name__):
                continue
            is_sibling = (directory / f"{name}.py").is_file() and name not in sys.stdlib_module_names
            if is_sibling and name not in sys.modules:  # imported inside a function that has not run yet
                with suppress(Exception):
                    importlib.import_module(name)
            module = sys.modules.get(name)
            path = Path(vars(module).get("__file__") or "") if isinstance(module, ModuleType) else Path()
            is_local = (
                path.is_relative_to(directory) and "site-packages" not in path.relative_to(directory).parts
            )
            if module and is_local and path.suffix == ".py" and module not in modules:
                modules.add(module)
                pending.append(module)
    return modules


@cache
def _list_imported_names(module: ModuleType) -> list[str]:
    """Read the import statements: a module's globals do not show where an imported constant came from."""
    names = []
    for node in ast.walk(ast.parse(Path(str(module.__file__)).read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), module.__package__)
            names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return names


def _import_file(path: Path) -> ModuleType:
    path = path.expanduser().resolve()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    source = path.read_bytes()
    name = FILE_MODULE_PREFIX + compute_digest(str(path), source.hex())
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = str(path)
        sys.modules[name] = module
        sys.path.append(str(path.parent))  # so that it can import the files beside it
        try:
            # Not importlib's loader: its bytecode cache misses an edit made within the same second.
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        for local_module in _find_local_modules(module):  # workers on other machines do not have the files
            cloudpickle.register_pickle_by_value(local_module)
    return sys.modules[name]
