"""The store's tables of covariates."""

import pyarrow as pa

from offkilter.store.tables import COUNT, DAY, INSTANT, NUMBER, TEXT, TableSpec, schema_of

# Customers go by their `plain_id`.
# A row for each value, which is a `value` or a `text`. Without a customer it is for all, and without a day it is fixed.
# It covers its day, or else from `time` to `end`. `file` is the `name_key` of its file, written at `modified`.
VALUES = schema_of(
    customer=TEXT, name=TEXT, day=DAY, time=INSTANT, end=INSTANT, value=NUMBER, text=TEXT, file=COUNT, modified=NUMBER
)
# A row for each covariate, with the fields of `CovariateColumn`.
COLUMNS = schema_of(name=TEXT, levels=pa.list_(TEXT), zero=pa.bool_(), dated=pa.bool_(), shared=pa.bool_())

DATED, FIXED, DESCRIBED = "covariates", "fixed_covariates", "covariate_columns"
COVARIATE_TABLES = {
    DATED: TableSpec(VALUES, listed=False),
    FIXED: TableSpec(VALUES, listed=False),
    DESCRIBED: TableSpec(COLUMNS, listed=False, remade=True),
}
