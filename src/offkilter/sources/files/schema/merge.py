"""Schema merge. Decides over all of a source's files what no one of them can: each column's kind and conventions.

The outcome depends only on what each file shows, not on the order in which they came. So daily runs equal a rebuild.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from offkilter.errors import OffkilterError
from offkilter.sources import layout
from offkilter.sources.files.schema.inference import InferredSchema
from offkilter.sources.layout import AS_DATES, OPEN, FieldLayout, Layout, Rhythm, TableLayout
from offkilter.sources.names import fold
from offkilter.sources.needs import Needs

InferAgain = Callable[[int], list[InferredSchema]]  # samples a file once more, by its position
_NUMERIC = {layout.NUMBER, layout.WHOLE}
_TEMPORAL = {layout.TIME, layout.DATE}
_RHYTHMS: tuple[Rhythm, ...] = ("occasional", "daily", "frequent")
_MOST = 0.75  # of the files. A file for each hour has only midnights once a day, and those are instants.


def merge_schemas(
    files: Sequence[Sequence[TableLayout]],
    needs: Needs,
    infer_again: InferAgain,
    known: Mapping[str, str] | None = None,
) -> list[Layout]:
    """`known` has the kinds of some columns, which then count in place of what their values look like."""
    known = known or {}
    files = _one_spelling(files, needs)
    tables = [table for file in files for table in file]
    by_name: dict[str, list[FieldLayout]] = defaultdict(list)
    proven: dict[tuple[object, ...], set[str]] = defaultdict(set)
    for table in tables:
        for name, field in table.fields.items():
            by_name[name].append(field)
            if field.shows and field.shows != OPEN:
                proven[_family(table, name)].add(field.shows)
    for need in needs.columns:  # one that is coalesced, and that no file has
        if need.is_certain:
            by_name.setdefault(need.name, [])
    kinds = {name: _kind(name, fields, needs, known.get(name)) for name, fields in by_name.items()}
    rhythms = Counter(table.rhythm for table in tables if table.rhythm)
    rhythm = max(_RHYTHMS, key=lambda each: rhythms[each]) if rhythms else "daily"
    layouts = []
    for file_index, file in enumerate(files):
        merged = []
        for table_index, table in enumerate(file):
            fields = {}
            for name, field in table.fields.items():
                mark = _mark(field, kinds[name], table, proven[_family(table, name)])
                if mark == OPEN or (name not in known and _holds_other(field, kinds[name], by_name[name])):
                    raise _refusal(name, kinds[name], needs, infer_again(file_index)[table_index], mark == OPEN)
                fields[name] = field if mark == field.mark else field.replace(mark=mark)
            merged.append(table.replace(fields=fields))
        layouts.append(Layout(tables=tuple(merged), kinds=kinds, rhythm=rhythm))
    return layouts


def _one_spelling(files: Sequence[Sequence[TableLayout]], needs: Needs) -> Sequence[Sequence[TableLayout]]:
    """Where all columns are read, each is named as the first file that has it spells it."""
    if not needs.everything:
        return files
    known: set[str] = set()
    by_fold: dict[str, str] = {}

    def respelt(table: TableLayout) -> TableLayout:
        names = {name: name if name in known else by_fold.get(fold(name), name) for name in table.fields}
        names = {name: name if new != name and new in table.fields else new for name, new in names.items()}
        known.update(names.values())
        for name in names.values():
            by_fold.setdefault(fold(name), name)
        return table.replace(fields={names[name]: field for name, field in table.fields.items()})

    return [[respelt(table) for table in file] for file in files]


def _kind(name: str, fields: list[FieldLayout], needs: Needs, known: str | None) -> str:
    uses = needs.uses(name)
    seen = {field.seen for field in fields if field.seen}
    if nested := [kind for kind in seen if "<" in kind]:
        if len(seen) > 1:
            raise OffkilterError(f'source.path: the files differ in the type of "{name}": {", ".join(sorted(seen))}.')
        return layout.TEXT if "typed" in uses else nested[0]
    if "time" in uses:
        return layout.TIME
    if uses & {"typed", "clock"}:
        numeral = "number" in uses and not uses & {"customer", "clock"} and seen <= {*_NUMERIC, layout.CODE}
        return layout.NUMERAL if numeral else layout.TEXT
    if known:
        seen = {known}
    elif seen in ({layout.WHOLE}, {layout.DATE}) or (fields and all(f.stored in {"float", "double"} for f in fields)):
        return seen.pop()
    if not uses & {"number", "any"} and uses & {"text", "compared"} and not (seen and seen <= _TEMPORAL):
        return layout.TEXT
    if not uses - {"counted"}:
        return layout.TEXT if layout.TEXT in seen else layout.CODE
    if seen and seen <= _TEMPORAL:
        return layout.TIME
    if seen == {layout.BOOLEAN}:
        return layout.BOOLEAN
    if "number" in uses:  # ids that are also compared keep their digits
        return layout.NUMERAL if layout.CODE in seen and uses & {"counted", "compared", "text"} else layout.NUMBER
    if seen and seen <= _NUMERIC:
        return layout.NUMBER
    return layout.CODE if seen <= {*_NUMERIC, layout.CODE} else layout.TEXT


def _family(table: TableLayout, name: str) -> tuple[object, ...]:
    """Files that look as if one system wrote them. Only those speak for each other."""
    return name, table.fields[name].seen == layout.TIME, table.format, table.delimiter, table.continental


def _mark(field: FieldLayout, kind: str, table: TableLayout, proven: set[str]) -> str | None:
    if field.shows not in {None, OPEN} or field.stored not in {None, "string", layout.IN_PATH}:
        return None
    if kind == layout.TIME:
        return None if field.shows is None else next(iter(proven)) if len(proven) == 1 else OPEN
    if kind not in {layout.NUMBER, layout.NUMERAL}:
        return None
    if len(proven) == 1 and proven <= {".", ","}:
        return next(iter(proven))
    return OPEN if field.shows == OPEN else None if table.continental else "."


def _holds_other(field: FieldLayout, kind: str, fields: list[FieldLayout]) -> bool:
    """No file has one value of the kind that the pipeline needs. That is a wrong column, not a few bad rows."""
    needed = kind in {layout.TIME, layout.NUMBER}
    return needed and field.seen == layout.TEXT and all(each.seen in {None, layout.TEXT} for each in fields)


def _refusal(name: str, kind: str, needs: Needs, schema: InferredSchema, ambiguous: bool) -> OffkilterError:
    example = next((text for each, text in schema.examples.items() if fold(each) == fold(name)), "")[:60]
    column, need = f'column "{name}" of {schema.where}', needs.get(name)
    if ambiguous and kind == layout.TIME:
        return OffkilterError(
            f'source.time_format: {column} has dates such as "{example}" that can be read in more than one order.'
            ' Set source.time_format to "day first", "month first" or "year first".'
        )
    if ambiguous:
        return OffkilterError(
            f'source.decimal: {column} has numbers such as "{example}", whose mark may be for decimals or for'
            ' thousands. Set source.decimal to "," or ".".'
        )
    if need and kind == layout.NUMBER:
        key = next((key for key, mention in need.asked if mention.use == "number"), need.key)
        return OffkilterError(f'{key}: {column} must hold numbers, but has text such as "{example}".')
    return OffkilterError(
        f'source.time: {column} has values such as "{example}", which can not be read as dates or times.'
        " Name another column, or set source.time_format to a pattern that fits, such as %d%m%Y %H%M."
    )


def with_dates(layouts: Sequence[Layout], infer_again: InferAgain) -> list[Layout]:
    """Marks dates that were exported as midnight in a fixed zone. West of it, they would land a day early."""
    votes: dict[str, list[bool]] = {}
    for name, field in (each for own in layouts for each in _clocks(own.tables)):
        if field.midnights is not None:
            votes.setdefault(name, []).append(field.midnights)
    dated = {name for name, found in votes.items() if sum(found) > _MOST * len(found)}
    merged = []
    for index, own in enumerate(layouts):
        clocks = list(_clocks(own.tables))
        unknown = any(name in dated and field.midnights is None for name, field in clocks)
        if unknown or any(field.midnights for _, field in clocks):
            again = [each.table for each in infer_again(index)] if unknown else own.tables
            inferred = zip(own.tables, again, strict=False)
            own = own.replace(tables=tuple(_styled(*pair, dated) for pair in inferred))
        merged.append(own)
    return merged


def _clocks(tables: Sequence[TableLayout]) -> Iterator[tuple[str, FieldLayout]]:
    return ((name, field) for table in tables for name, field in table.fields.items() if field.clock)


def _styled(table: TableLayout, inferred: TableLayout, dated: set[str]) -> TableLayout:
    fields = dict(table.fields)
    for name, field in _clocks([table]):
        midnights = inferred.fields.get(name, field).midnights
        style = field.style if not midnights else AS_DATES if name in dated else None
        fields[name] = field.replace(midnights=midnights, style=style)
    return table.replace(fields=fields)
