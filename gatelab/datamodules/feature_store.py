"""Per-sample cache of a pretrained encoder's features, shared by all splits and suites."""

import os
import sqlite3
from contextlib import closing, suppress

import numpy as np
import torch
from torch import Tensor

from gatelab.datamodules.cache import evict_entries, get_cache_limit
from gatelab.encoders import Encoder
from gatelab.samples import Raw
from gatelab.utils.digests import compute_digest
from gatelab.utils.directories import get_cache_directory
from gatelab.utils.errors import InputError

LOCK_TIMEOUT_SECONDS = 600
STORAGE_OVERHEAD = 2  # A row of just over half a page occupies a whole SQLite page.


class FeatureStore:
    """Memoizes an encoder in SQLite. Each batch is one transaction, so a killed run keeps finished batches.

    A store that has reached the cache limit stops growing, and further samples are encoded on every run.

    Args:
        encoder: A fitted encoder.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        fitted_state = {name: tensor.tolist() for name, tensor in encoder.tensors.items()}
        key = compute_digest(encoder.compute_cache_key(), encoder.facts, fitted_state)
        self.path = get_cache_directory() / "features" / f"{key}.sqlite"

    def __call__(self, raw: Raw) -> Tensor:
        """Return `[sample_count, feature_count]` features, encoding only the samples that are not cached."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_SECONDS)) as connection, connection:
                features = self._load_or_encode(connection, raw)
            with suppress(OSError):  # A shared cache may be read-only.
                os.utime(self.path)
            return features
        except (OSError, sqlite3.DatabaseError) as error:
            raise InputError(
                f"Cannot use the feature cache {self.path} ({error}): remove it, or set GATELAB_CACHE."
            ) from error

    def _load_or_encode(self, connection: sqlite3.Connection, raw: Raw) -> Tensor:
        connection.execute("CREATE TABLE IF NOT EXISTS features (sample INTEGER PRIMARY KEY, x BLOB)")
        keys = raw.compute_digests().view(np.int64).tolist()
        query = f"SELECT sample, x FROM features WHERE sample IN ({','.join('?' * len(keys))})"
        blobs = dict(connection.execute(query, keys))
        if missing_rows := {key: row for row, key in enumerate(keys) if key not in blobs}:
            x = self.encoder(raw.take(np.array(list(missing_rows.values())))).numpy()
            new_blobs = {key: features.tobytes() for key, features in zip(missing_rows, x, strict=True)}
            if (new_size := self.path.stat().st_size + int(STORAGE_OVERHEAD * x.nbytes)) <= get_cache_limit():
                evict_entries(self.path, new_size)
                connection.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", new_blobs.items())
            blobs |= new_blobs
        return torch.from_numpy(np.stack([np.frombuffer(blobs[key], np.float32) for key in keys]))
