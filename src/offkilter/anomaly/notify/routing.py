"""`notify.where`: which incidents a route wants. DuckDB evaluates it, since no cluster is up when `notify` runs."""

from collections.abc import Sequence

import duckdb
import pyarrow as pa

from offkilter.anomaly.incidents.published import Incident
from offkilter.anomaly.tables import INCIDENTS
from offkilter.config.notify import Route
from offkilter.errors import OffkilterError
from offkilter.sql.queries import with_duckdb_quotes

COLUMNS = INCIDENTS.remove(INCIDENTS.get_field_index("drivers"))
COLUMNS = COLUMNS.append(pa.field("name", pa.string())).append(pa.field("owner", pa.string()))


def wanted_ids(incidents: Sequence[Incident], routes: Sequence[Route]) -> set[str]:
    """The incidents that any of the routes wants. A bad filter is an error on a day without incidents too."""
    rows = pa.Table.from_pylist([vars(each) | each.customer_columns for each in incidents], COLUMNS)
    wanted: set[str] = set()
    with duckdb.connect(config={"enable_external_access": False}) as database:
        for route in routes:
            try:
                # A value that the filter fails on, such as the id "abc" in `customer > 100`, must not hold up the
                # other customers' incidents. Its own is sent, since one too many is seen and one too few is not.
                condition = f"TRY(({with_duckdb_quotes(route.where or 'true')}\n) IS TRUE) IS NOT FALSE"
                kept = database.from_arrow(rows).filter(condition)
                wanted.update(each for (each,) in kept.project("id").fetchall())
            except duckdb.Error as error:
                raise OffkilterError(
                    f'notify: where: "{route.where}": {str(error).splitlines()[0]} '
                    f"A filter can use {', '.join(COLUMNS.names)}."
                ) from None
    return wanted
