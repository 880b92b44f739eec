"""Digests for cache keys."""

import hashlib
import json
from typing import Any


def compute_digest(*parts: Any) -> str:
    """Return a 16-digit hexadecimal digest of JSON-serializable `parts` that is equal in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
