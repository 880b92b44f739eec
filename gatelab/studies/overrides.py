"""Config files, `key=value` words and keyword arguments, as one flat mapping of dotted keys."""

import ast
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gatelab.samples.readers import Options as ReaderOptions
from gatelab.utils.errors import InputError, make_choice_error
from gatelab.utils.settings import convert_value, get_schema

CONFIG_DIRECTORY = Path(__file__).parent.parent / "configs"
# `gate=X` is short for `gate.name=X`.
NAMED_SECTIONS = ("suite", "encoder", "partition", "gate", "gating", "launcher")
NULL_WORDS = ("null", "None")  # a W&B agent writes the second
TOKEN = re.compile(r"""(?:^|(?<=[,\[{: ]))(?:"[^"]*"|'[^']*')|.""", re.DOTALL)
READER_OPTIONS = get_schema(ReaderOptions)

Overrides = dict[str, Any]


def merge_overrides(
    words: Sequence[str | Path | Mapping[str, Any]], keywords: Mapping[str, Any] = {}
) -> Overrides:
    """Merge `words` and `keywords`, of which later values win.

    A word is `key=value`, a YAML file, the name of a shipped config, or a mapping.

    Raises:
        InputError: If a word is none of these, or a file cannot be read.
    """
    overrides: Overrides = {}
    for word in (*words, keywords):
        overrides |= dict(_flatten_mapping(_read_mapping(word)))
    return overrides


def list_shipped_configs() -> dict[str, Path]:
    """Return the YAML files that a command accepts by name."""
    return {path.stem: path for path in (CONFIG_DIRECTORY / "sweeps").glob("*.yaml")}


def parse_alternatives(value: Any, annotation: Any, key: str) -> list[Any]:
    """Return the typed values of a key. Commas make a grid; so does a list, unless one is expected."""
    if annotation is not Any and hasattr(value, "tolist"):
        value = value.tolist()
    values = []
    for item in split_commas(value, key) if isinstance(value, str) else [value]:
        parsed = parse_value(item, annotation, key)
        if not isinstance(parsed, list | tuple | range) or _is_single_value(parsed, annotation):
            parsed = [parsed]
        values += [convert_value(each, annotation, key) for each in parsed]
    if not values:
        raise InputError(f"{key} lists no value.")
    return values


def parse_value(value: Any, annotation: Any, key: str) -> Any:
    """Parse a string as YAML, unless `annotation` accepts a string: a directory may be named 007 or no."""
    if isinstance(value, Path):
        return str(value)
    if not isinstance(value, str):
        return value
    if value in NULL_WORDS:
        return None
    if str in _get_union_members(annotation) and not value.startswith(("[", '"', "'")):
        return value
    try:
        container: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={value}"]))
        return container["value"]
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"{key}={value} could not be read. Are its brackets and quotes closed?") from error


def parse_reader_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Parse and validate the readers' options. They make no grid, so `ignore=a,b` is a list."""
    options = dict(given)
    for key in options.keys() & READER_OPTIONS:
        value, annotation = options[key], READER_OPTIONS[key].annotation
        if (
            isinstance(value, str)
            and list[str] in _get_union_members(annotation)
            and not value.startswith("[")
        ):
            value = (
                None
                if value in NULL_WORDS
                else [parse_value(name, str, key) for name in split_commas(value, key)]
            )
        options[key] = parse_value(value, annotation, key)
    ReaderOptions.from_mapping(options)
    return options


def split_commas(text: str, key: str) -> list[str]:
    """Split the value of `key` at the commas outside brackets and quotes."""
    pieces, depth = [""], 0
    for token in TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += token
    if not all(piece.strip() for piece in pieces):
        raise InputError(f"{key}={text} has an empty value. Write a grid without spaces, as in seed=0,1,2.")
    return [piece.strip() for piece in pieces]


def _get_union_members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _is_single_value(items: Sequence[Any], annotation: Any) -> bool:
    if annotation is Any:
        return True
    expects_list = any(
        (get_origin(option) or option) in (list, tuple, Sequence) for option in _get_union_members(annotation)
    )
    return expects_list and not (items and all(isinstance(item, list | tuple) for item in items))


def _read_mapping(word: str | Path | Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(word, Mapping):
        return word
    if not isinstance(word, str | Path):
        raise InputError(f"Give data as suite=, and gates as gate=. A {type(word).__name__} is not a config.")
    if isinstance(word, str) and re.match(r"(--)?[^=/\\]+=", word):
        key, _, value = word.removeprefix("--").partition("=")
        return _parse_nested_parameter(key, value) or {key: value}
    if isinstance(word, str) and word.startswith('{"'):  # a W&B agent's ${args_json}
        return parse_value(word, Any, "config")
    path = Path(word).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml"):
        if str(word) not in (shipped := list_shipped_configs()):
            raise InputError(f"{str(word)!r} is neither key=value nor a YAML file. {_suggest_fix(str(word))}")
        path = shipped[str(word)]
    try:
        config = OmegaConf.to_container(OmegaConf.load(path), resolve=True)
    except (OSError, UnicodeDecodeError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise InputError(f"{path} could not be read: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} must hold keys and values, such as `gate: [mlp, knn]`.")
    return config  # type: ignore[return-value]


def _suggest_fix(word: str) -> str:
    if word.startswith("-"):
        return f"Write {word.lstrip('-').replace('-', '_')}=VALUE."
    if os.path.exists(word):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return f"If it is your data, write suite={word}."
    nearest = make_choice_error("config", word, list_shipped_configs())
    return f"A key and its values have no spaces, as in gate=mlp,knn. {nearest}"


def _flatten_mapping(mapping: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in mapping.items():
        key = f"{prefix}{name}"
        if isinstance(value, DictConfig | ListConfig):
            value = OmegaConf.to_container(value, resolve=True)
        if isinstance(value, Mapping) and not _is_leaf(key, value):
            yield from _flatten_mapping(value, f"{key}.")
        else:
            yield f"{key}.name" if key in NAMED_SECTIONS else key, value


def _parse_nested_parameter(key: str, value: str) -> dict[str, Any] | None:
    """Expand a section that a W&B agent passes as a Python dict, as in `train={'lr': 0.1, 'epochs': 5}`."""
    if "." not in key and value.startswith("{'"):
        with suppress(ValueError, SyntaxError, AttributeError):
            return {f"{key}.{name}": item for name, item in ast.literal_eval(value).items()}
    return None


def _is_leaf(key: str, value: Mapping[Any, Any]) -> bool:
    if key == "cost":  # by expert name
        return True
    if key == "suite":  # its settings, or else experts' data by name
        return not isinstance(value.get("name"), str | list)
    return key.startswith(("suite.", "trainer.", "encoder.", "launcher."))
