"""What is slow to make and the same for every pipeline is kept once for each user of a machine."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "offkilter"


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The file of this name, which `make` writes if it is new. Of several who ask at once, one makes it."""
    path = cache_folder() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            draft = path.with_name(f"{path.name}.draft")
            draft.unlink(missing_ok=True)
            make(draft)
            draft.replace(path)
        path.touch()
    return path
