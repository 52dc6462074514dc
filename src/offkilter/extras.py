"""Libraries that only some users need."""

from importlib.util import find_spec

from offkilter.errors import OffkilterError

EXTRAS = {"delta": "deltalake", "iceberg": "pyiceberg"}  # each has its pins in cluster-requirements-<extra>.txt


def installed_extras() -> tuple[str, ...]:
    return tuple(extra for extra, module in EXTRAS.items() if find_spec(module))


def require_extra(extra: str, what: str) -> None:
    if extra not in installed_extras():
        raise OffkilterError(f"{what} needs the library {EXTRAS[extra]}. Run: pip install 'offkilter[{extra}]'")
