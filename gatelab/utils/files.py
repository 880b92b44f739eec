"""Atomic file and directory writes."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

DRAFT_PREFIX = ".draft-"  # of a file or directory that is still being written


@contextmanager
def replace_file_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write. It replaces `path` only if the block raises no exception."""
    temporary_path = _make_temporary_path(path)
    try:
        yield temporary_path
        _sync_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def create_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary directory that is renamed to `path` on success. An existing `path` is kept."""
    temporary_path = _make_temporary_path(path)
    temporary_path.mkdir()
    try:
        yield temporary_path
        for file in filter(Path.is_file, temporary_path.rglob("*")):
            _sync_to_disk(file)
        try:
            temporary_path.rename(path)
        except OSError:
            if not path.is_dir():
                raise
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def write_directory(path: Path, files: Mapping[str, bytes]) -> None:
    """Atomically create the directory `path` from a mapping of file name to content."""
    with create_directory_atomically(path) as temporary_path:
        for name, content in files.items():
            (temporary_path / name).write_bytes(content)


def write_bytes(path: Path, content: bytes) -> None:
    """Atomically write `content` to `path`."""
    with replace_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Atomically write `text` to `path` as UTF-8."""
    with replace_file_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Atomically write `value` to `path` as JSON."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False))


def read_json(path: Path) -> Any:
    """Parse the JSON file at `path`."""
    return json.loads(path.read_bytes())


def _make_temporary_path(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix is kept, because writers such as NumPy's select the format by it.
    return path.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex}{path.suffix}")


def _sync_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
