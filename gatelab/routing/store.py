"""A router's directory.

    router.json                   names, calibration and the list of current parts
    parts/DIGEST.safetensors      the gate's shared weights, one expert's scorer, or one expert's classifier
    parts/DIGEST/                 the encoder
    gate.onnx                     optional

Parts are immutable and named by their content. An update writes its new parts and then replaces router.json
atomically, so an interrupted update leaves either the old router or the new one. Adding an expert neither
reads nor rewrites the other experts' parts.
"""

import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch
from filelock import FileLock
from torch import Tensor
from xxhash import xxh3_128_hexdigest

from gatelab.encoders import Encoder, load_encoder, save_encoder
from gatelab.encoders.saved import ClassResolver
from gatelab.gates.weights import serialize_state
from gatelab.routing.manifest import Manifest, make_damaged_file_error
from gatelab.utils.errors import InputError
from gatelab.utils.files import DRAFT_PREFIX, create_directory_atomically, write_bytes, write_text

MANIFEST_FILE = "router.json"
ONNX_FILE = "gate.onnx"
ENCODER_FILES = ("encoder.json", "encoder.safetensors")
PART_NAME_PATTERN = re.compile(r"[0-9a-f]{32}(\.safetensors)?")


class RouterStore:
    """Reads and writes the router in `directory`. Staged parts are written by `create` or `commit`."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).expanduser()
        self._staged_files: dict[str, bytes] = {}  # by path relative to parts/

    def load_manifest(self) -> Manifest:
        """Read router.json.

        Raises:
            InputError: The directory is not a router, or the file is damaged.
        """
        if not (self.directory / MANIFEST_FILE).is_file():
            raise InputError(
                f"{self.directory} is not a router: it has no {MANIFEST_FILE}. Run gatelab export first."
            )
        return Manifest.from_file(self.directory / MANIFEST_FILE)

    def load_tensors(self, part: str) -> dict[str, Tensor]:
        """Read a staged or written part of tensors, and verify its checksum."""
        return safetensors.torch.load(self._staged_files.get(part) or self._read_verified(part, [""]))

    def load_encoder(self, part: str, resolve_class: ClassResolver | None = None) -> Encoder:
        """Read the encoder, and verify its checksum. `resolve_class` supplies a user encoder's class."""
        self._read_verified(part, ENCODER_FILES)
        return load_encoder(self.directory / "parts" / part, resolve_class)

    def list_files(self) -> list[Path]:
        """Return the router's files, without any other file that its directory holds."""
        parts = [self.directory / "parts" / part for part in self.load_manifest().list_parts()]
        paths = [self.directory / MANIFEST_FILE, self.directory / ONNX_FILE, *parts]
        paths += [part / name for part in parts if part.is_dir() for name in ENCODER_FILES]
        return sorted(set(filter(Path.is_file, paths)))

    def stage_tensors(self, state: Mapping[str, Tensor]) -> str:
        """Stage a state dict, and return the part's name."""
        content = serialize_state(state)
        self._staged_files[part := f"{xxh3_128_hexdigest(content)}.safetensors"] = content
        return part

    def stage_encoder(self, encoder: Encoder) -> str:
        """Stage an encoder, and return the part's name."""
        with TemporaryDirectory() as directory:
            save_encoder(encoder, Path(directory))
            files = {name: Path(directory, name).read_bytes() for name in ENCODER_FILES}
        part = xxh3_128_hexdigest(b"".join(files.values()))
        self._staged_files |= {f"{part}/{name}": content for name, content in files.items()}
        return part

    def check_can_create(self, replace: bool) -> None:
        """Raise an InputError unless the directory is missing, is empty, or is a router to `replace`."""
        if (self.directory / MANIFEST_FILE).is_file():
            if not replace:
                raise InputError(
                    f"{self.directory} already contains a router, and experts added to it would be lost. "
                    "Choose another directory, or pass --replace."
                )
        elif self.directory.exists() and not self._is_empty():
            raise InputError(f"{self.directory} exists and is not a router. Choose a new or empty directory.")

    def create(self, manifest: Manifest, onnx_graph: bytes | None, replace: bool) -> None:
        """Write a new router atomically."""
        self.check_can_create(replace)
        if not self.directory.is_dir():
            with create_directory_atomically(self.directory) as draft:
                self._write_files(draft, manifest, onnx_graph)
            if self.load_manifest().to_json() == manifest.to_json():  # else a concurrent export created it
                return
        with FileLock(self.directory / ".lock"):
            self.check_can_create(replace)
            self.commit(manifest, onnx_graph)

    @contextmanager
    def lock_for_update(self) -> Iterator[Manifest]:
        """Yield the current manifest while other writers are blocked. Readers are never blocked."""
        self.load_manifest()  # creates no lock file in a directory that is not a router
        with FileLock(self.directory / ".lock"):
            yield self.load_manifest()

    def commit(self, manifest: Manifest, onnx_graph: bytes | None = None) -> None:
        """Write the staged parts and `manifest`, then delete unused parts and any outdated ONNX graph."""
        self._write_files(self.directory, manifest, onnx_graph)
        used_parts = set(manifest.list_parts())
        for path in [*(self.directory / "parts").iterdir(), *self.directory.glob(f"{DRAFT_PREFIX}*")]:
            if path.name not in used_parts and _is_part_or_draft(path):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def write_onnx_graph(self, onnx_graph: bytes) -> None:
        """Write gate.onnx atomically."""
        write_bytes(self.directory / ONNX_FILE, onnx_graph)

    def _write_files(self, directory: Path, manifest: Manifest, onnx_graph: bytes | None) -> None:
        for name, content in self._staged_files.items():
            write_bytes(directory / "parts" / name, content)
        # The graph is deleted first, so that it never accompanies a newer manifest.
        (directory / ONNX_FILE).unlink(missing_ok=True)
        write_text(directory / MANIFEST_FILE, manifest.to_json())
        if onnx_graph:
            write_bytes(directory / ONNX_FILE, onnx_graph)

    def _is_empty(self) -> bool:
        """Files left by an interrupted export do not count."""
        return self.directory.is_dir() and all(
            all(map(_is_part_or_draft, path.iterdir()))
            if path.name == "parts" and path.is_dir()
            else path.name.startswith((DRAFT_PREFIX, ".lock"))
            for path in self.directory.iterdir()
        )

    def _read_verified(self, part: str, file_names: Iterable[str]) -> bytes:
        if not PART_NAME_PATTERN.fullmatch(part):
            raise make_damaged_file_error(self.directory / MANIFEST_FILE, f"invalid part name {part!r}")
        path = self.directory / "parts" / part
        try:
            content = b"".join((path / name).read_bytes() for name in file_names)
        except OSError as error:
            raise make_damaged_file_error(path, error.strerror) from error
        if xxh3_128_hexdigest(content) != path.stem:
            raise make_damaged_file_error(path, "checksum mismatch")
        return content


def _is_part_or_draft(path: Path) -> bool:
    return bool(PART_NAME_PATTERN.fullmatch(path.name)) or path.name.startswith(DRAFT_PREFIX)
