"""Why a run is waiting or has failed, for the health page. It lasts as long as the run's folder."""

from contextlib import suppress

from offkilter import files
from offkilter.run.plan import run_uri
from offkilter.store import Store

_NAME = "remark.txt"


def leave_remark(store: Store, run: str, text: str) -> None:
    with suppress(Exception):  # the store may be what failed
        files.write(run_uri(store, run, _NAME), text.encode(errors="replace"))


def read_remark(store: Store, run: str) -> str:
    try:
        return files.read(run_uri(store, run, _NAME)).decode(errors="replace")
    except FileNotFoundError:
        return ""
