"""Labels: cleaning them, matching them to customers or rows, and what kind of problem they pose."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offkilter.errors import OffkilterError, did_you_mean
from offkilter.sources.files.parsing.numbers import (
    MISSING,
    has_no_result,
    parse_numbers,
    read_either_way,
    without_missing,
)
from offkilter.sources.files.schema.layout import OPEN
from offkilter.store.manifest import Record
from offkilter.supervised.config import SupervisedPipeline, Task
from offkilter.supervised.failures import Failures
from offkilter.supervised.layout import LABEL
from offkilter.supervised.spellings import places_in, plain_values

MAX_CLASSES = 100
MAX_NUMBERED_CLASSES = 20  # whole numbers with more values than this are taken for amounts
MIN_LABELLED = 4  # two to learn from and two to judge by
_MOST_STRAYS = 5  # with more rare values, the label may be an amount
_YES = {"1", "true", "t", "yes", "y", "positive"}
_NO = {"0", "false", "f", "no", "n", "negative"}
_REGIONS = {"eu", "emea", "apac", "apj", "latam", "mea", "anz", "row"}  # beside these, NA is North America
_AMOUNT_OBJECTIVES = ("reg", "count:", "poisson", "gamma", "tweedie", "huber", "quantile", "l1", "l2", "mae", "mse")
Class = bool | int | float | str


class Target(Record):
    name: str
    task: Task
    classes: tuple[Class, ...] = ()  # of two, the second is the positive one

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.task == "multiclass" else 1

    @property
    def _texts(self) -> pa.Array:
        return pa.array(self.classes).cast(pa.string())

    @property
    def plain_classes(self) -> list[str]:
        """The same whether a file writes True, true, 1 or 1.0."""
        return plain_values(self._texts).to_pylist()

    def encode(self, labels: pa.ChunkedArray) -> np.ndarray:
        """Amounts as they are, and classes by their number. NaN for a class that is not known."""
        if self.task != "regression":
            labels = places_in(labels.cast(pa.string()), self._texts.to_pylist())
        return labels.cast(pa.float64(), safe=False).to_numpy()

    def columns(self, scores: np.ndarray) -> dict[str, pa.Array]:
        """The `predictions` table's columns for a model's scores."""
        unknown = np.isnan(scores[:, 0])
        if self.task == "regression":
            return {"prediction": pa.array(scores[:, 0], pa.float64(), mask=unknown)}
        names = ["probability"] if self.task == "binary" else [f"probability_{each}" for each in self.classes]
        chosen = pa.array(self.classes).take(pa.array(likeliest(scores), mask=unknown))
        chances = {name: pa.array(scores[:, place], pa.float64(), mask=unknown) for place, name in enumerate(names)}
        return {"prediction": chosen, **chances}


def likeliest(scores: np.ndarray) -> np.ndarray:
    return (scores[:, 0] > 0.5).astype(np.int64) if scores.shape[1] == 1 else scores.argmax(axis=1)


def cleaned(labels: pa.ChunkedArray) -> pa.ChunkedArray:
    """Blank text and NaN are no label."""
    if pa.types.is_string(labels.type):
        labels = pc.utf8_trim_whitespace(labels)
        return pc.if_else(pc.equal(labels, ""), None, labels)
    return pc.if_else(pc.is_finite(labels), labels, None) if pa.types.is_floating(labels.type) else labels


def typed(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """A file's labels, as numbers if all of them are, in any of the ways that a source may write them."""
    labels = cleaned(texts)
    with suppress(pa.ArrowInvalid):
        return cleaned(labels.cast(pa.float64()))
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


def blank_labels(labels: Collection[Class]) -> tuple[str, ...]:
    """Which of these stand for no label yet, as R's NA does. It takes all of them to tell."""
    texts = pa.array([each for each in labels if isinstance(each, str)], pa.string())
    marked = texts.filter(_look_blank(texts)).to_pylist()
    others = [each for each in texts.to_pylist() if each not in marked]
    if len(others) < 2:  # "fraud" against "-"
        return ()
    words = {each.lower() for each in others}
    if words <= _YES | _NO:
        return tuple(sorted(marked))
    places = words & _REGIONS or (len(others) > 2 and all(len(each) == 2 and each.isupper() for each in others))
    return tuple(sorted(each for each in marked if each.lower() != "none" and not (places and each == "NA")))


def stray_labels(pipeline: SupervisedPipeline, counts: Mapping[Class, int]) -> tuple[Class, ...]:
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


def one_label_each(labels: pa.Table, key: str) -> tuple[pa.Table, Failures]:
    """A customer or id with two different labels is left without any."""
    pairs = pa.table({key: labels[key], LABEL: cleaned(labels[LABEL])}).drop_null()
    pairs = pairs.group_by([key, LABEL], use_threads=False).aggregate([])
    tried = pc.count_distinct(pairs[key]).as_py()
    if tried < pairs.num_rows and pa.types.is_string(pairs[LABEL].type):  # NA in some rows contradicts nothing
        blank = _look_blank(pairs[LABEL].combine_chunks())
        has_other = pc.is_in(pairs[key], pairs[key].filter(pc.invert(blank)).combine_chunks())
        pairs = pairs.filter(pc.invert(pc.and_(blank, has_other)))
    pairs, conflicting, rows = without_repeats(pairs, key)
    example = ""
    if conflicting:
        first, second, *_ = sorted(rows[LABEL].cast(pa.string()).to_pylist())
        example = f'{key} "{rows[key][0]}" has conflicting labels, "{first}" and "{second}". It can have only one.'
    outcome = "They count as unlabelled."
    return pairs, Failures(step="label", outcome=outcome, tried=tried, failed=conflicting, example=example, unit=key)


def without_repeats(rows: pa.Table, key: str) -> tuple[pa.Table, int, pa.Table]:
    """The rows whose key occurs once, how many keys occur more often, and the rows of the first of those."""
    seen = pc.value_counts(rows[key])
    repeated = seen.field("values").filter(pc.greater(seen.field("counts"), 1))
    single = rows.filter(pc.invert(pc.is_in(rows[key], repeated)))
    return single, len(repeated), rows.filter(pc.equal(rows[key], pc.min(repeated)))


def count_labels(labels: pa.ChunkedArray) -> Counter[Class]:
    """Rows for each label. It stops once there are too many labels for them to be classes."""
    seen = pc.value_counts(labels.drop_null())[: MAX_CLASSES + 1]
    return Counter(dict(zip(seen.field("values").to_pylist(), seen.field("counts").to_pylist(), strict=True)))


def choose_target(pipeline: SupervisedPipeline, counts: Counter[Class], earlier: Target | None) -> Target:
    name = pipeline.label.column if pipeline.label else "label"
    numeric = not any(isinstance(each, str | bool) for each in counts)
    whole = numeric and all(float(each).is_integer() for each in counts)
    classes: list[Class] = sorted(int(each) if whole else each for each in counts)
    if len(classes) == 1:
        raise OffkilterError(
            f'label: there is only one class: every "{name}" is "{classes[0]}". A model needs examples of two or more.'
        )
    task = pipeline.model.task
    if task is None and numeric:
        amounts = str(pipeline.model.params.get("objective")).startswith(_AMOUNT_OBJECTIVES)
        if amounts or (len(classes) > 2 and (not whole or len(classes) > MAX_NUMBERED_CLASSES)):
            task = "regression"
    if task == "regression":
        if not numeric:
            raise OffkilterError(f'model.task: regression needs numbers, but "{name}" holds {_listed(classes)}.')
        return Target(name=name, task=task)
    if len(classes) > (2 if task == "binary" else MAX_CLASSES):
        limit = "two values" if task == "binary" else f"{MAX_CLASSES} classes"
        raise OffkilterError(f'label: "{name}" has more than {limit}: {_listed(classes)}. Is it the right column?')
    _refuse_spellings(name, classes)
    if len(classes) > 2:
        if pipeline.label and pipeline.label.positive is not None:
            raise OffkilterError(f'label.positive: needs two classes, but "{name}" holds {_listed(classes)}.')
        return Target(name=name, task="multiclass", classes=tuple(classes))
    positive = _positive(pipeline, classes, counts, earlier)
    return Target(name=name, task="binary", classes=(*(each for each in classes if each != positive), positive))


def _refuse_spellings(name: str, classes: Sequence[Class]) -> None:
    spelt: dict[str, Class] = {}
    for each in classes:
        if (other := spelt.setdefault(str(each).casefold(), each)) != each:
            raise OffkilterError(f'label: "{name}" holds both "{other}" and "{each}". Spell each class one way.')


def _positive(
    pipeline: SupervisedPipeline, classes: list[Class], counts: Counter[Class], earlier: Target | None
) -> Class:
    said_yes = [each for each in classes if str(each).casefold() in _YES]
    if pipeline.label and (given := pipeline.label.positive) is not None:
        named = [each for each in classes if str(each).casefold() == str(given).casefold()]
        if isinstance(given, bool) and len(said_yes) == 1:  # YAML reads a bare yes or no as a boolean
            named = [each for each in classes if (each in said_yes) == given]
        if not named:
            hint = did_you_mean(str(given), map(str, classes))
            raise OffkilterError(f'label.positive: "{given}" is not one of {_listed(classes)}.{hint}')
        return named[0]
    if not isinstance(classes[1], str):
        return classes[1]
    # `probability` must not change its meaning on the day that the rarer class becomes the commoner.
    if earlier and set(earlier.classes) == set(classes):
        return earlier.classes[1]
    return said_yes[0] if said_yes else min(reversed(classes), key=counts.__getitem__)


def _listed(classes: Sequence[Class]) -> str:
    return ", ".join(f'"{each}"' for each in classes[:5]) + (", ..." if len(classes) > 5 else "")
