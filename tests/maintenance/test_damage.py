"""A damaged file is named, and never read for other values. On stores that are written directly."""

import json
import random
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from offkilter import files
from offkilter.anomaly.tables import CUSTOMERS
from offkilter.maintenance.damage import find_damage
from offkilter.run.folder import take_lease
from offkilter.run.retention import KEPT_MANIFESTS, sweep
from offkilter.store import Damaged, Store, parts, query
from offkilter.store.compaction import compact
from offkilter.store.manifest import Output
from offkilter.store.parts import read_parts, write_part
from offkilter.store.published import published_table
from offkilter.store.query import query_tables
from offkilter.store.timings import record_timing


def publish(store, day=1, count=200):
    surprises = np.random.default_rng(day).random(count)
    rows = [{"customer": f"c{n:03}", "day": date(2025, 3, day), "surprise": each} for n, each in enumerate(surprises)]
    [part] = write_part(store, "data/run/score", "customers", pa.Table.from_pylist(rows, CUSTOMERS), by_day=True)
    output = Output(tables={"customers": (part,)}, replaces={"customers": part.days})
    store.commit(store.latest().apply(output).model_copy(update={"kind": "anomaly"}), "publish")
    return part


def flipped(content, place, bit=0):
    return content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :]


def damaged_versions(content, count):
    draw = random.Random(0)
    flips = [flipped(content, draw.randrange(len(content)), draw.randrange(8)) for _ in range(count)]
    return [*flips, content[: len(content) // 2], content[:-1], b"", bytes(len(content))]


def readers(store):
    return [
        lambda: published_table(store, "customers"),
        lambda: query_tables(store, "SELECT sum(surprise) FROM customers"),
        lambda: published_table(store, "customers", where=pc.field("customer") == "c007"),
    ]


def test_every_reader_names_a_file_with_any_damage(tmp_path):
    store = Store(str(tmp_path))
    file = Path(store.uri(publish(store).path))
    for content in [*damaged_versions(file.read_bytes(), 30), None]:
        file.unlink() if content is None else file.write_bytes(content)
        for read in readers(store):
            with pytest.raises(Damaged, match=f"{file}: is (damaged|missing).*offkilter repair"):
                read()
        assert find_damage(store, store.latest(), "anomaly").uris == [str(file)]


@pytest.mark.parametrize("on_s3", [False, True])
@pytest.mark.parametrize("fault", ["flipped", "cut", "missing"])
def test_a_large_file_is_named_by_readers_of_a_piece(tmp_path, monkeypatch, request, on_s3, fault):
    monkeypatch.setattr(parts, "_SMALL_BYTES", 0)
    monkeypatch.setattr(query, "_CHECKED_BYTES", 0)
    store = Store(f"{request.getfixturevalue('aws')}/store" if on_s3 else str(tmp_path))
    uri = store.uri(publish(store, count=2000).path)
    assert [read().num_rows for read in readers(store)] == [2000, 1, 1]
    content = files.read(uri)
    middle = len(content) // 2  # among the surprises, which do not compress
    files.write(uri, flipped(content, middle) if fault == "flipped" else content[:middle])
    if fault == "missing":
        files.delete([uri], below=store.root)
    for read in readers(store):
        with pytest.raises(Damaged, match=uri):
            read()


def test_a_file_that_retention_has_removed_is_not_called_damaged(tmp_path):
    store = Store(str(tmp_path))
    old = publish(store)
    for _ in range(KEPT_MANIFESTS):
        publish(store)
    sweep(store)
    with pytest.raises(FileNotFoundError):
        read_parts(store, [old])
    assert not any(map(files.stat, store.manifest_uris(1)))


@pytest.mark.parametrize("which", [0, 1])
def test_a_version_is_read_whole_whatever_happens_to_one_of_its_files(tmp_path, which):
    store = Store(str(tmp_path))
    publish(store)
    sound, file = store.latest(), Path(store.manifest_uris(1)[which])
    assert json.loads(files.read(store.manifest_uri(1)))["number"] == 1
    for content in [*damaged_versions(file.read_bytes(), 300), None]:
        file.unlink() if content is None else file.write_bytes(content)
        assert store.latest() == sound


def test_tidying_goes_round_damaged_files_and_gives_them_no_new_checksum(tmp_path):
    store = Store(str(tmp_path))
    first, *_ = (publish(store, day) for day in range(1, 12))
    uri = store.uri(first.path)
    files.write(uri, flipped(files.read(uri), 500))
    take_lease(store, "run", 1)
    record_timing(store, "run", None, "score", "success", 1)
    [lease], [timing] = files.walk(store.uri("runs")), files.walk(store.uri("timings"))
    for entry in (lease, timing):
        files.write(entry.uri, b"{")
    compact(store, "data/run/compact")
    sweep(store)
    assert len(store.numbers()) == KEPT_MANIFESTS
    assert find_damage(store, store.latest(), "anomaly").uris == [uri, timing.uri]


def test_files_of_format_1_are_checked_as_far_as_they_can_be_and_get_checksums(tmp_path):
    store = Store(str(shutil.copytree(Path(__file__).parents[1] / "formats/1/store/orders", tmp_path / "orders")))
    assert find_damage(store, store.latest(), "anomaly").uris == []
    cut = store.uri(store.latest().parts("models")[0].path)
    files.write(cut, files.read(cut)[:-100])
    assert find_damage(store, store.latest(), "anomaly").uris == [cut]

    compact(store, "data/run/compact")
    uri = store.uri(store.latest().parts("incidents")[0].path)
    files.write(uri, flipped(files.read(uri), 100))
    with pytest.raises(Damaged, match=uri):
        published_table(store, "incidents")
