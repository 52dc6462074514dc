"""Short, stable names for values."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    """A short name for any JSON value. Key order does not matter."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
