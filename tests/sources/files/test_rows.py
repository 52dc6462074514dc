"""A file as people save it gives the same rows as a clean one."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
from datetime import UTC, date, datetime, time

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offkilter.sources.files import pieces
from tests.sources.reading import inspected, parquet, read, rows_of, workbook

HEADER = "account,at,amount,note\n"
BODY = "000123,2025-03-14 10:30:00,1234.50,x\nCafé,2025-03-15 11:00:00,-20.25,y\nNA,2025-03-16 00:15:00,7.00,z\n"
CLEAN = HEADER + BODY
ROWS = [
    {"account": "000123", "at": "2025-03-14 10:30", "amount": 1234.5},
    {"account": "Café", "at": "2025-03-15 11:00", "amount": -20.25},
    {"account": "NA", "at": "2025-03-16 00:15", "amount": 7.0},
]
TYPED = [[row["account"], datetime.fromisoformat(row["at"]), row["amount"]] for row in ROWS]
JSON = [f'{{"account": "{row["account"]}", "at": "{row["at"]}", "amount": {row["amount"]}}}' for row in ROWS]


def zipped(**members):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";")
    .replace("1234.", "1.234.")
    .replace(".50", ",50")
    .replace(".25", ",25")
    .replace(".00", ""),
    "currency": CLEAN.replace("1234.50", '"$1,234.50"').replace("-20.25", "($20.25)"),
    "trailing minus": CLEAN.replace("-20.25", "20.25-"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows-1252": CLEAN.encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": CLEAN.encode("utf-16-be"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "bz2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(**{"README.txt": "Hello", "a.csv": CLEAN, "__MACOSX/._a.csv": "\0\5"}),
    "zip of two": zipped(a=CLEAN[: CLEAN.index("Café")], b=(HEADER + CLEAN[CLEAN.index("Café") :]).replace(",", ";")),
    "title": "Payments, March\n\nAccount:,all\n" + CLEAN,
    "two-row header": "Who,When,How much,\n" + CLEAN,
    "units row": HEADER + ",,EUR,\n" + BODY,
    "footer": CLEAN + "\nExported by,Ann\n3 rows\nAll rights reserved,,,\n",
    "total": CLEAN + "Total,,1221.25,\n",
    "total with no label": CLEAN + ",,1221.25,\n",
    "subtotal": CLEAN.replace("NA,", "Subtotal,2025-03-15,1214.25,\nNA,"),
    "total with a date": CLEAN + "Total,2025-03-16,1221.25,\n",
    "subtotal by customer": CLEAN.replace("Café,", "000123 Total,,1234.50,\nCafé,"),
    "empty rows": CLEAN.replace("x\n", "x\n\n,,,\n  \n") + ",,,\n",
    "repeated header": CLEAN.replace("NA,", HEADER + "NA,"),
    "header case and spacing": " ACCOUNT , At,A mount ,note\n" + BODY,
    "spaces around cells": CLEAN.replace(",", " , "),
    "all quoted": "".join(", ".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in CLEAN.splitlines()),
    "excel ids": CLEAN.replace("000123", '="000123"'),
    "trailing delimiter": HEADER + BODY.replace("\n", ",\n"),
    "unused cell left off": CLEAN.replace(",y", ""),
    "line break in a cell": CLEAN.replace(",x", ',"one\ntwo, three"'),
    "inch mark": CLEAN.replace(",x", ',5" disk'),
    "stray quotes": CLEAN.replace(",x", ',"x').replace(",z", ',z"'),
    "day first": CLEAN.replace("2025-03-14", "14/03/2025")
    .replace("2025-03-15", "15/03/25")
    .replace("2025-03-16", "16-Mar-2025"),
    "json lines": "\n".join(JSON),
    "json array": "[\n" + ",\n".join(JSON) + "\n]",
    "json in an object": '{"count": 3, "data": [' + ",".join(JSON) + "]}",
    "xlsx": workbook(
        about=[["Notes"]], data=[["Title"], [], ["Account", "At", "Amount"], *TYPED, ["Total", None, 1221.25]]
    ),
    "parquet": parquet(dict(zip(["Account", "at", "amount"], zip(*TYPED, strict=True), strict=True))),
    "parquet of text": parquet({name: [str(row[name]) for row in ROWS] for name in ROWS[0]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_rows(tmp_path, form):
    assert read(tmp_path, FORMS[form], name="export") == ROWS


def test_files_of_every_form_in_one_folder(tmp_path):
    assert read(tmp_path, {f"{index:02}": content for index, content in enumerate(FORMS.values())}) == ROWS * len(FORMS)


@pytest.mark.parametrize(
    "customer", ["000123", "123456789012345678", "17850.0", "1e5", "NA", "null", "a/b", "O'Neil", "=1+1", "東京"]
)
def test_ids_stay_as_typed(tmp_path, customer):
    assert read(tmp_path, f"account,at,amount\n{customer},2025-03-14,1\n")[0]["account"] == customer


def test_json_ids_stay_as_typed_and_nested_keys_have_dots(tmp_path):
    lines = [
        f'{{"user": {{"id": {id_}}}, "at": 1741948200, "amount": 1.234}}' for id_ in ("17850.0", "123456789012345678")
    ]
    assert read(tmp_path, "\n".join(lines), {"customer": "user.id", "decimal": ","}) == [
        {"user.id": "17850.0", "at": "2025-03-14 10:30", "amount": 1.234},
        {"user.id": "123456789012345678", "at": "2025-03-14 10:30", "amount": 1.234},
    ]


def test_date_and_clock_in_two_columns(tmp_path):
    source = {"time": ["day", "clock"], "timezone": "Europe/Berlin"}
    files = {
        "a.csv": "account;day;clock;amount\na;14.03.25;11:30;1\n",
        "b.csv": "account,day,clock,amount\na,2025-03-14 00:00:00,1130,1\n",
        "c.xlsx": workbook(s=[["account", "day", "clock", "amount"], ["a", date(2025, 3, 14), time(11, 30), 1]]),
        "d.parquet": parquet({"account": ["a"], "day": [date(2025, 3, 14)], "clock": [time(11, 30)], "amount": [1]}),
    }
    assert [row["day"] for row in read(tmp_path, files, source)] == ["2025-03-14 10:30"] * 4


def test_readings_in_the_repeated_hour_stay_apart(tmp_path):
    body = "".join(f"{meter},2025-10-26 {hour}:00,1\n" for hour in ("01", "02", "02", "03") for meter in "ab")
    rows = read(tmp_path, "account,at,amount\n" + body, {"timezone": "Europe/Berlin"})
    assert [row["at"][11:13] for row in rows if row["account"] == "b"] == ["23", "00", "01", "02"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("b,2025-03-14,ca. 5,x", 'amount: "ca. 5" is not a number'),
        ("b,2025-03-14,#DIV/0!,x", 'amount: "#DIV/0!" is not a number'),
        ("b,2025-03-14,inf,x", 'amount: "inf" is not a number'),
        ('b,2025-03-14,"1,5",x', "source.decimal"),
        ("b,2025-02-30,5,x", 'at: "2025-02-30" is not a date or time'),
        ("b,9999-12-31,5,x", "is not a date or time"),
        ("b,03/04/2025,5,x", None),
        ("b,,5,x", "at: no time"),
        ("b,,5,", "at: no time"),
        ("b,,,", "at: no time"),
        ("b,,5,Total Fitness", "at: no time"),
        ("b,2025-03-14,1,234.5,x", "the row has 5 cells, and the header has 4"),
        ("b,2025-03-14", "the row has 2 cells"),
        ("b,2025-03-1", "the row has 2 cells"),
    ],
)
@pytest.mark.parametrize("last", [False, True])
def test_an_unreadable_row_is_rejected_with_its_text(tmp_path, line, reason, last):
    pipeline, files = inspected(tmp_path, {"a.csv": CLEAN})
    content = f"{CLEAN}{line}\n" + ("" if last else BODY)  # as if it lay beyond the sample
    (tmp_path / "data/a.csv").write_text(content)
    rows = rows_of(pipeline, [files[0].model_copy(update={"size": len(content.encode())})])
    assert [row["_row"] for row in rows if "_rejected" in row] == [line]
    assert (reason or "source.time_format") in rows[3]["_rejected"]


def test_a_last_line_that_was_cut_short_is_rejected(tmp_path):
    assert "3 cells" in read(tmp_path, CLEAN + "b,2025-03-14,12")[-1]["_rejected"]


@pytest.mark.parametrize("blank", ["", "NA", "NaN", "null", "#N/A", "-"])
def test_a_missing_number_is_blank(tmp_path, blank):
    assert read(tmp_path, CLEAN.replace("7.00", blank))[2] == ROWS[2] | {"amount": None}


def test_a_customer_called_total_is_kept(tmp_path):
    body = "".join(
        f"{name},2025-03-14,{amount}\n"
        for name, amount in [("a", 20), ("Total", 20), ("a", 5), ("Total", 9), ("Total", 4)]
    )
    assert len(read(tmp_path, "account,at,amount\n" + body)) == 5


def test_daily_totals_are_not_added_to_a_single_series(tmp_path):
    days = "".join(
        f"2025-03-{day},tea,1\n2025-03-{day},milk,{day}\n2025-03-{day},Total,{day + 1}\n" for day in (14, 15)
    )
    assert sum(row["amount"] for row in read(tmp_path, "at,item,amount\n" + days, {"customer": None})) == 31


def test_a_broken_json_line_is_rejected(tmp_path):
    rows = read(tmp_path, "\n".join([*JSON, '{"account": "b", "at"']))
    assert rows[:3] == ROWS and rows[3]["_row"] == '{"account": "b", "at"'


def test_libsvm(tmp_path):
    source = {"customer": None, "time": None}
    rows = read(
        tmp_path,
        "1 0:1 7:-2.5 # note\n\n-1\n+1 qid:3 2:1e3\r\n0 x:1\n1 3:1\n",
        source,
        kind="supervised",
        label="label",
    )
    assert rows[:3] == [
        {"label": 1, "indices": [0, 7], "values": [1, -2.5]},
        {"label": -1, "indices": [], "values": []},
        {"label": 1, "indices": [2], "values": [1000]},
    ]
    assert rows[3]["_row"] == "0 x:1"


def test_hive_folders_and_nanoseconds(tmp_path):
    at = pa.array([1741948200_000000999], pa.timestamp("ns", "UTC"))
    files = {
        "account=a%2Fb/0.parquet": parquet({"at": at, "amount": [1]}),
        "account=007/0.csv": "at,amount\n2025-03-14,2\n",
    }
    assert read(tmp_path, files) == [
        {"account": "007", "at": "2025-03-14 00:00", "amount": 2},
        {"account": "a/b", "at": "2025-03-14 10:30", "amount": 1},
    ]


def test_row_groups_are_shared_between_pieces(tmp_path):
    columns = {"account": ["a"] * 50, "at": [datetime(2025, 3, 14, tzinfo=UTC)] * 50, "amount": range(50)}
    pipeline, files = inspected(tmp_path, {"a": parquet(columns, row_group_size=7)})
    assert [row["amount"] for row in rows_of(pipeline, files, 200)] == list(range(50))


@given(
    notes=st.lists(st.text('ab,;"\n é', max_size=8), min_size=1, max_size=30),
    size=st.integers(30, 300),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_a_file_in_pieces_and_blocks_has_each_row_once(tmp_path_factory, notes, size, ending):
    sink = io.StringIO()
    writer = csv.writer(sink, lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["account", "note", "at", "unused", "also", "amount"])
    writer.writerows(["a", note, "2025-03-14", 0, 0, index] for index, note in enumerate(notes))
    pipeline, files = inspected(tmp_path_factory.mktemp("pieces"), {"a.csv": sink.getvalue()}, dimensions=["note"])
    expected = [(note.strip() or None, index) for index, note in enumerate(notes)]
    assert [(row["note"], row["amount"]) for row in rows_of(pipeline, files, size + 60)] == expected
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(pieces.read_cells.__kwdefaults__, "block", size)
        assert [(row["note"], row["amount"]) for row in rows_of(pipeline, files)] == expected


def test_merged_and_error_cells_of_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["account", "at", "amount"], ["a", date(2025, 3, 14), 5], [None, None, None], ["b", None, "#DIV/0!"]):
        book.active.append(row)
    for cells in ("A2:A3", "B2:B4", "C2:C3"):
        book.active.merge_cells(cells)
    book.save(sink := io.BytesIO())
    rows = read(tmp_path, sink.getvalue())
    assert [(row["account"], row["at"][:10], row["amount"]) for row in rows[:2]] == [
        ("a", "2025-03-14", 5),
        ("a", "2025-03-14", None),
    ]
    assert "#DIV/0!" in rows[2]["_rejected"]


def test_a_json_key_that_first_comes_late_is_read(tmp_path):
    lines = f'{{"account": "a", "at": "2025-03-14", "note": "{"x" * 500}"}}\n' * 3000 + JSON[0]
    assert read(tmp_path, lines, metrics={"m": "sum(coalesce(amount, 0))"})[-1] == ROWS[0]
