"""Airflow's connections, as sources and outputs use them. Their secrets stay in the process that opens them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Protocol

from offkilter.errors import OffkilterError, Unreachable

if TYPE_CHECKING:
    import sqlalchemy

_OPEN = "offkilter_airflow.connections:AirflowConnection"


class Connection(Protocol):
    name: str
    is_aws: bool  # if not, it is a SQL database

    def client(self, service: str) -> Any: ...

    def engine(self) -> "sqlalchemy.Engine": ...

    def redacted(self, text: str) -> str: ...


def open_connection(name: str) -> Connection:
    return resolve_name(_OPEN)(name)


@contextmanager
def database(connection: Connection, where: str) -> Iterator["sqlalchemy.Connection"]:
    """Whatever goes wrong becomes one sentence, without the statement, its values or the password."""
    from sqlalchemy.exc import InterfaceError, OperationalError, SQLAlchemyError

    engine, opened = connection.engine(), False
    try:
        with engine.connect() as session:
            opened = True
            yield session
    except SQLAlchemyError as error:
        cause = connection.redacted(str(getattr(error, "orig", None) or error)).strip().partition("\n")[0].rstrip(".")
        if not opened:
            raise Unreachable(f'{where}: can not connect through "{connection.name}": {cause}.') from None
        if getattr(error, "connection_invalidated", False):
            raise Unreachable(f'{where}: the connection "{connection.name}" was lost: {cause}.') from None
        may_pass = isinstance(error, OperationalError | InterfaceError)
        raise (Unreachable if may_pass else OffkilterError)(f"{where}: {cause}.") from None
    finally:
        engine.dispose()


@contextmanager
def glue(connection: Connection, where: str) -> Iterator[Any]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield connection.client("glue")
    except ClientError as error:
        reply, status = error.response["Error"], error.response["ResponseMetadata"]["HTTPStatusCode"]
        may_pass = status >= 500 or reply["Code"] in {"ThrottlingException", "ConcurrentModificationException"}
        cause = f"{where}: Glue says: {reply.get('Message', '').rstrip('.')} ({reply['Code']})."
        raise (Unreachable if may_pass else OffkilterError)(cause) from None
    except BotoCoreError as error:
        raise Unreachable(f'{where}: can not reach Glue through "{connection.name}": {error}') from None
