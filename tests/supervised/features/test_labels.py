import pyarrow as pa
import pytest

from offkilter.supervised.features.labels import blank_labels, one_label_each, stray_labels, typed_labels
from offkilter.supervised.features.layout import LABEL
from tests.supervised.cases import pipeline_with


def test_blank_and_repeated_labels_are_no_conflict_but_different_ones_are():
    rows = pa.table({"customer": ["007", "007", "007", "7"], LABEL: ["shop ", "shop", " ", "home"]})
    assert one_label_each(rows, "customer")[0][LABEL].to_pylist() == ["shop", "home"]
    rows = pa.table({"customer": list("aabbc"), LABEL: ["shop", "home", "NA", "home", "NA"]})
    labels, conflicts = one_label_each(rows, "customer")
    assert labels.to_pydict() == {"customer": ["b", "c"], LABEL: ["home", "NA"]}
    assert (conflicts.failed, conflicts.tried) == (1, 3)
    assert 'customer "a" has conflicting labels, "home" and "shop"' in conflicts.example


@pytest.mark.parametrize(
    ("labels", "blank"),
    [
        (["yes", "no", "NA", "None", "#N/A"], ("#N/A", "NA", "None")),
        (["home", "shop", "NULL", "\\N", "?", "#REF!"], ("#REF!", "?", "NULL", "\\N")),
        (["HIGH", "LOW", "NA"], ("NA",)),
        (["none", "mild", "severe", "n/a"], ("n/a",)),
        (["EMEA", "APAC", "NA"], ()),
        (["DE", "FR", "ZA", "NA"], ()),
        (["fraud", "-"], ()),
        ([0, 1], ()),
    ],
)
def test_what_stands_for_no_label_is_no_class(labels, blank):
    assert blank_labels(labels) == blank


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        (["1", "0", "NA"], [1, 0, None]),
        (["2.5", "#DIV/0!"], [2.5, None]),
        (["700,5", "12"], [700.5, 12]),
        (["$1,600.50", "$900"], [1600.5, 900]),
        (["EU", "NA"], ["EU", "NA"]),
        (["1", "2", "3+"], ["1", "2", "3+"]),
    ],
)
def test_a_files_labels_are_numbers_as_a_sources_are(texts, labels):
    assert typed_labels(pa.chunked_array([texts])).to_pylist() == labels


@pytest.mark.parametrize(
    ("counts", "task", "strays"),
    [
        ({"no": 900, "yes": 99, "yse": 1}, None, ("yse",)),
        ({0: 900, 1: 99, 11: 1}, "binary", (11,)),
        ({"low": 500, "mid": 300, "high": 180, "LOW": 20}, None, ("LOW",)),
        ({"no": 900, "yes": 99, "maybe": 1}, "multiclass", ()),
        ({"no": 9000, "yes": 990, "maybe": 10}, None, ()),
        ({"fine": 999, "fraud": 1}, None, ()),
        ({"no": 20, "yes": 20, "maybe": 1}, None, ()),
        ({"no": 500, "yes": 300, "Yes": 200}, None, ()),
    ],
)
def test_slips_are_told_from_rare_classes(counts, task, strays):
    assert stray_labels(pipeline_with(label="y", model={"task": task}), counts) == strays
