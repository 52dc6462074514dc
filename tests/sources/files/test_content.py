"""A damaged, cut or empty file is told apart from a mistake in the pipeline file."""

import pickle

import pytest

from offkilter.errors import DamagedFile, NoFiles
from offkilter.sources.files.listing import list_files
from offkilter.sources.files.schema.inspection import inspect_files
from offkilter.sources.layout import Layout
from tests.sources.files.test_rows import CLEAN, FORMS, ROWS
from tests.sources.reading import inspected, rows_of


def cut(form):
    return FORMS[form][: len(FORMS[form]) * 2 // 3]


def overwritten(form):
    return FORMS[form][:20] + b"\xff" * 30 + FORMS[form][50:]


DAMAGED = {f"cut {form}": cut(form) for form in ("gzip", "bz2", "xz", "zstd", "zip", "xlsx", "parquet", "json array")}
DAMAGED |= {f"overwritten {form}": overwritten(form) for form in ("gzip", "bz2", "xz")}
DAMAGED |= {"cut header": "account,at,am", "cut utf-16": CLEAN.encode("utf-16")[:-3]}


@pytest.mark.parametrize("form", DAMAGED)
def test_a_damaged_file_is_named_and_can_be_left_out(tmp_path, form):
    with pytest.raises(DamagedFile, match="b: is damaged or cut short") as caught:
        inspected(tmp_path, {"a": CLEAN, "b": DAMAGED[form], "c": CLEAN})
    assert pickle.loads(pickle.dumps(caught.value)).uri == f"{tmp_path}/data/b"

    pipeline, _ = inspected(tmp_path, {"b": CLEAN})
    (tmp_path / "data/b").write_bytes(DAMAGED[form].encode() if isinstance(DAMAGED[form], str) else DAMAGED[form])
    damage = {}
    files = inspect_files(pipeline, list_files(pipeline.source.path), damage)
    assert damage == {caught.value.uri: caught.value.problem}
    assert rows_of(pipeline, files) == ROWS * 2


def test_a_file_that_is_removed_after_listing_is_damaged(tmp_path):
    pipeline, files = inspected(tmp_path, {"a": CLEAN})
    listed = list_files(pipeline.source.path)
    (tmp_path / "data/a").unlink()
    with pytest.raises(DamagedFile, match="was removed"):
        rows_of(pipeline, files)
    with pytest.raises(NoFiles, match="only empty or damaged"):
        inspect_files(pipeline, listed, {})


def test_a_missing_last_line_end_is_remembered(tmp_path):
    forms = ["clean", "cr", "gzip", "json array", "json lines", "no last line end", "parquet", "utf-16"]
    pipeline, files = inspected(tmp_path, {form: FORMS[form] for form in forms})
    for path in (tmp_path / "data").iterdir():
        path.unlink()
    for each in (files, inspect_files(pipeline, files)):
        flagged = [form for form, file in zip(forms, each, strict=True) if Layout.of(file.layout).unterminated]
        assert flagged == ["json lines", "no last line end"]


def test_empty_files_are_reported_apart(tmp_path):
    with pytest.raises(NoFiles, match="no data files"):
        list_files(str(tmp_path))
    for name in ("a.csv", "_SUCCESS"):
        (tmp_path / name).touch()
    empty = []
    with pytest.raises(NoFiles, match="only empty files"):
        list_files(str(tmp_path), empty=empty)
    (tmp_path / "b.csv").write_text(CLEAN)
    assert [file.uri for file in list_files(str(tmp_path), empty=empty)] == [f"{tmp_path}/b.csv"]
    assert empty == [f"{tmp_path}/a.csv"] * 2
