"""Names that a pipeline file may give, and the code behind each."""

from pkgutil import resolve_name
from typing import Generic, TypeVar

from offkilter.errors import OffkilterError, did_you_mean
from offkilter.plurals import either

Registered = TypeVar("Registered")


class UnknownName(OffkilterError, ValueError):
    """Also a ValueError, so that pydantic tells which key it is about."""


class Registry(Generic[Registered]):
    """Entries are addresses such as `package.module:Name`, so that only the one in use is imported."""

    def __init__(self, key: str, addresses: dict[str, str]) -> None:
        self.key, self.addresses = key, addresses

    def __getitem__(self, name: str) -> Registered:
        if name not in self.addresses:
            hint = name and did_you_mean(name, self.addresses)
            raise UnknownName(f"{self.key} must be {either(self.addresses)}.{hint}")
        return resolve_name(self.addresses[name])
