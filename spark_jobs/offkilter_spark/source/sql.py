"""Users' SQL and column names in Spark, with errors that name the key in the pipeline file."""

import re
from collections.abc import Callable
from typing import TypeVar

from pyspark.errors import AnalysisException
from pyspark.sql import Column
from pyspark.sql import functions as F

from offkilter.errors import OffkilterError

Built = TypeVar("Built")


def quoted(name: str) -> str:
    """A column's name as it stands in SQL."""
    return "`" + name.replace("`", "``") + "`"


def column(name: str) -> Column:
    """The column of exactly this name, dots and all."""
    return F.col(quoted(name))


def checked_sql(key: str, build: Callable[[], Built]) -> Built:
    """Return `build()`, which applies the SQL of `key` to a DataFrame. Nothing is computed."""
    try:
        return build()
    except AnalysisException as error:  # a ParseException is one too
        raise OffkilterError(f"{key}: {_sentence(str(error))}") from None


def _sentence(message: str) -> str:
    first = re.split(r"\n|\s*SQLSTATE|;\s*line \d+", message.strip())[0]
    first = re.sub(r"^\[[A-Z_.0-9]+\]\s*", "", first).rstrip(" ;")
    return first if first.endswith((".", "?")) else f"{first}."
