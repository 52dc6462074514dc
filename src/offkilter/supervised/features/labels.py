"""Labels: reading them from `label.path`, cleaning them, and giving each customer or row at most one."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from offkilter.errors import OffkilterError
from offkilter.grouping import distinct_rows
from offkilter.sources.files.side_tables import read_small_table, small_column
from offkilter.sources.layout import OPEN
from offkilter.sources.parsing.numbers import MISSING, has_no_result, parse_numbers, read_either_way, without_missing
from offkilter.supervised.config import SupervisedPipeline
from offkilter.supervised.failures import FailureCount
from offkilter.supervised.features.layout import LABEL

MAX_CLASSES = 100
MIN_LABELLED = 4  # two to learn from and two to judge by
_MOST_STRAYS = 5  # with more rare values, the label may be an amount
YES_WORDS = {"1", "true", "t", "yes", "y", "positive"}
NO_WORDS = {"0", "false", "f", "no", "n", "negative"}
_REGIONS = {"eu", "emea", "apac", "apj", "latam", "mea", "anz", "row"}  # beside these, NA is North America
ClassLabel = bool | int | float | str


def cleaned_labels(labels: pa.ChunkedArray) -> pa.ChunkedArray:
    """Blank text and NaN are no label."""
    if pa.types.is_string(labels.type):
        labels = pc.utf8_trim_whitespace(labels)
        return pc.if_else(pc.equal(labels, ""), None, labels)
    return pc.if_else(pc.is_finite(labels), labels, None) if pa.types.is_floating(labels.type) else labels


def typed_labels(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """A file's labels, as numbers if all of them are, in any of the ways that a source may write them."""
    labels = cleaned_labels(texts)
    with suppress(pa.ArrowInvalid):
        return cleaned_labels(labels.cast(pa.float64()))
    given = without_missing(labels.combine_chunks())
    given = pc.if_else(has_no_result(given), None, given)
    readable, decimal = read_either_way(given.drop_null())
    if len(readable) == readable.true_count > 0 and decimal != OPEN:
        numbers, unreadable = parse_numbers(given, decimal)
        if not unreadable.true_count:
            return pa.chunked_array([numbers])
    return labels


def _look_blank(texts: pa.Array) -> pa.Array:
    return pc.or_(pc.is_in(pc.utf8_lower(texts), pa.array(MISSING)), has_no_result(texts))


def blank_labels(labels: Collection[ClassLabel]) -> tuple[str, ...]:
    """Which of these stand for no label yet, as R's NA does. It takes all of them to tell."""
    texts = pa.array([each for each in labels if isinstance(each, str)], pa.string())
    marked = texts.filter(_look_blank(texts)).to_pylist()
    others = [each for each in texts.to_pylist() if each not in marked]
    if len(others) < 2:  # "fraud" against "-"
        return ()
    words = {each.lower() for each in others}
    if words <= YES_WORDS | NO_WORDS:
        return tuple(sorted(marked))
    places = words & _REGIONS or (len(others) > 2 and all(len(each) == 2 and each.isupper() for each in others))
    return tuple(sorted(each for each in marked if each.lower() != "none" and not (places and each == "NA")))


def stray_labels(pipeline: SupervisedPipeline, counts: Mapping[ClassLabel, int]) -> tuple[ClassLabel, ...]:
    """Slips, which count as no label: a rare spelling of a class, or a handful of rows beside two classes."""
    if pipeline.model.task == "regression":
        return ()
    total, ranked = sum(counts.values()), sorted(counts, key=lambda each: (-counts[each], str(each)))
    commonest = {str(each).casefold(): each for each in reversed(ranked)}
    respelt = [each for each in ranked if commonest[str(each).casefold()] != each]
    strays = [each for each in respelt if counts[each] <= pipeline.model.max_failed * total]
    classes = [each for each in ranked if each not in respelt]
    rare = [each for each in classes if counts[each] < MIN_LABELLED]
    is_binary = len(classes) - len(rare) == 2 and pipeline.model.task != "multiclass"
    if is_binary and len(rare) <= _MOST_STRAYS and sum(counts[each] for each in rare) < total / 100:
        strays += rare
    return tuple(strays)


def one_label_each(labels: pa.Table, key: str) -> tuple[pa.Table, FailureCount]:
    """A customer or id with two different labels is left without any."""
    pairs = distinct_rows(pa.table({key: labels[key], LABEL: cleaned_labels(labels[LABEL])}).drop_null())
    tried = pc.count_distinct(pairs[key]).as_py()
    if tried < pairs.num_rows and pa.types.is_string(pairs[LABEL].type):  # NA in some rows contradicts nothing
        blank = _look_blank(pairs[LABEL].combine_chunks())
        has_other = pc.is_in(pairs[key], pairs[key].filter(pc.invert(blank)).combine_chunks())
        pairs = pairs.filter(pc.invert(pc.and_(blank, has_other)))
    pairs, failed, rows = without_repeats(pairs, key)
    example = ""
    if failed:
        first, second, *_ = sorted(rows[LABEL].cast(pa.string()).to_pylist())
        example = f'{key} "{rows[key][0]}" has conflicting labels, "{first}" and "{second}". It can have only one.'
    outcome = "They count as unlabelled."
    return pairs, FailureCount(step="label", outcome=outcome, tried=tried, failed=failed, example=example, unit=key)


def without_repeats(rows: pa.Table, key: str) -> tuple[pa.Table, int, pa.Table]:
    """The rows whose key occurs once, how many keys occur more often, and the rows of the first of those."""
    seen = pc.value_counts(rows[key])
    repeated = seen.field("values").filter(pc.greater(seen.field("counts"), 1))
    single = rows.filter(pc.invert(pc.is_in(rows[key], repeated)))
    return single, len(repeated), rows.filter(pc.equal(rows[key], pc.min(repeated)))


def label_key(pipeline: SupervisedPipeline, uri: str, keys: Sequence[str]) -> str:
    """Whether the labels are those of each `id` or of each `customer`. `keys` are those that the features have."""
    usable = [key for key in ("id", "customer") if key in keys]
    if not usable:
        raise OffkilterError(
            "label.path: the features have no customer or id to match it with. Keep one in features.sql."
        )
    if len(usable) == 2:
        with suppress(OffkilterError):
            small_column(read_small_table(uri), pipeline.source.id or "", "")
            return "id"
    return usable[-1]


def read_labels(pipeline: SupervisedPipeline, uris: Sequence[str], key: str) -> pa.Table:
    """The columns `key` and `_label`."""
    assert pipeline.label
    tables = []
    for uri in uris:
        name, where = pipeline.label.key or getattr(pipeline.source, key), f"label: {uri.rpartition('/')[2]}"
        table = read_small_table(uri, [name, pipeline.label.column])
        if name not in table.column_names and key in table.column_names and not pipeline.label.key:
            name = key
        columns = {key: small_column(table, name, where), LABEL: small_column(table, pipeline.label.column, where)}
        tables.append(pa.table(columns))
    labels = pa.concat_tables(tables).drop_null()
    return pa.table({key: labels[key], LABEL: typed_labels(labels[LABEL])})
