"""Atomic, checksummed downloads of publishers' files."""

import hashlib
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gatelab.utils.errors import InputError
from gatelab.utils.files import replace_file_atomically


def _remove_content_encoding(response: Any, **_: Any) -> None:
    response.raw.headers.discard("Content-Encoding")


# Some servers send a .gz file with Content-Encoding: gzip. Decompressing it would break its checksum.
RAW_TRANSFER = {"headers": {"Accept-Encoding": "identity"}, "hooks": {"response": _remove_content_encoding}}


@dataclass(frozen=True)
class Download:
    """A publisher's file.

    Attributes:
        url: Address of the file. Its last path segment is the local file name.
        checksum: "md5:HEX" or "sha256:HEX", if the publisher's file has a known digest.
        mirrors: Other addresses of the same file, tried in order if `url` fails.
    """

    url: str
    checksum: str | None = None
    mirrors: tuple[str, ...] = ()

    @property
    def filename(self) -> str:
        return self.url.rpartition("/")[2]

    def fetch(self, directory: Path) -> Path:
        """Return the file's path in `directory`, downloading it if it is missing.

        Raises:
            InputError: If the download fails, or an existing file is corrupt. That file is not overwritten.
        """
        path = directory / self.filename
        if not path.is_file():
            self._download_file(path)
        elif defect := self._find_defect(path):
            raise InputError(f"{path} is corrupt: {defect}. Remove it to download it again from {self.url}.")
        return path

    def unpack(self, directory: Path, members: Sequence[str]) -> list[Path]:
        """Return the paths of archive `members` in `directory`, fetching the archive if one is missing."""
        paths = [directory / member for member in members]
        if not all(map(Path.is_file, paths)):
            extract_members(self.fetch(directory), members)
        return paths

    def _download_file(self, path: Path) -> None:
        import pooch

        options = RAW_TRANSFER if path.suffix == ".gz" else {}
        downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 16, **options)
        failures = []
        for url in (self.url, *self.mirrors):
            print(f"Downloading {url}", file=sys.stderr)
            try:
                with replace_file_atomically(path) as temporary_path:
                    downloader(url, str(temporary_path), None)
                    if defect := self._find_defect(temporary_path):
                        raise OSError(defect)
                return
            except OSError as error:
                failures.append(f"Cannot download {url}: {error}.")
        raise InputError(
            f"{' '.join(failures)} Download {self.filename} manually to {path}, "
            f"or supply the local override {path.parent}.npz."
        )

    def _find_defect(self, path: Path) -> str | None:
        if self.checksum is None:
            is_truncated = path.suffix == ".zip" and not zipfile.is_zipfile(path)
            return "it is not a complete zip archive" if is_truncated else None
        algorithm, _, expected = self.checksum.partition(":")
        with path.open("rb") as file:
            actual = hashlib.file_digest(file, algorithm).hexdigest()
        return None if actual == expected else f"its {algorithm} is {actual}; expected {expected}"


def extract_members(archive_path: Path, members: Sequence[str]) -> None:
    """Extract `members` next to a zip or tar archive. Output paths never come from the archive's contents."""
    is_zip = archive_path.suffix == ".zip"
    with zipfile.ZipFile(archive_path) if is_zip else tarfile.open(archive_path) as archive:
        open_member = archive.open if isinstance(archive, zipfile.ZipFile) else archive.extractfile
        for member in members:
            if (source := open_member(member)) is None:
                raise OSError(f"{member} is not a regular file")
            with (
                source,
                replace_file_atomically(archive_path.parent / member) as path,
                path.open("wb") as file,
            ):
                shutil.copyfileobj(source, file)
