"""`offkilter repair` makes again what it can, and drops the rest only when told to."""

import shutil
from pathlib import Path

import pytest

import offkilter
from offkilter import OffkilterError, files
from offkilter.anomaly.incidents.verdicts import current_verdicts, record_verdict
from offkilter.cli.commands.doctor import run_checks
from offkilter.config import load_pipeline
from offkilter.maintenance.damage import find_damage
from offkilter.maintenance.forget import forget_customer
from offkilter.maintenance.repair import repair_store
from offkilter.store import Store, parts
from offkilter.store.manifest import Snapshot, forgotten_name
from tests.shop import day, orders


@pytest.fixture
def repair(command):
    """Gives what the command printed."""

    def checked(file, *options):
        result = command("repair", file, *options)
        store = Store.of(load_pipeline(file))
        assert find_damage(store, store.latest(), "anomaly").uris == []
        return result.output

    return checked


@pytest.fixture
def old(tmp_path):
    return Path(shutil.copytree(Path(__file__).parents[1] / "formats/1", tmp_path / "copy"))


def spoil(uri):
    content = files.read(uri)
    files.write(uri, content[: len(content) // 2])
    return uri


def spoil_table(store, name, on=None):
    part = next(part for part in store.latest().parts(name) if on is None or on in part.days)
    return spoil(store.uri(part.path))


def test_a_sound_store_is_left_as_it_is(shop, repair):
    before = shop.store.latest()
    assert "No file of the store is damaged" in repair(shop.file)
    assert shop.store.latest() == before


@pytest.mark.parametrize("tables", [["history"], ["activity", "scores"], ["customers", "models"], ["fleet"]])
def test_what_the_source_still_has_comes_back_as_it_was(shop, repair, tables):
    before = shop.results()
    uris = [spoil_table(shop.store, name) for name in tables]
    [(verdict, _, detail)] = [each for each in run_checks(load_pipeline(shop.file)) if each[1] == "store"]
    assert verdict == "FAILED" and all(uri in detail for uri in uris)
    said = repair(shop.file)
    assert all(uri in said for uri in uris)
    assert shop.results() == before


@pytest.mark.parametrize("large", [False, True])
def test_a_run_names_damaged_history_and_publishes_nothing(shop, monkeypatch, large):
    if large:
        monkeypatch.setattr(parts, "_SMALL_BYTES", 0)
    before = shop.store.latest()
    uri = shop.store.uri(before.parts("history")[0].path)
    # No Parquet reader would notice this one.
    files.write(uri, files.read(uri).replace(b"parquet-cpp", b"parquet-bpp"))
    shop.deliver(1)
    with pytest.raises(OffkilterError, match=f"{uri}: is damaged.*offkilter repair"):
        shop.run(1)
    assert shop.store.latest() == before


def test_days_that_the_source_has_lost_are_dropped_only_when_told_to_and_keep_their_results(shop, repair):
    for number in (1, 2):
        shop.deliver(number, orders(number, silent="cog" if number == 1 else None))
        shop.run(number)
    (shop.folder / "data" / f"{day(1)}.parquet").unlink()
    before, results = shop.store.latest(), shop.results()
    spoil_table(shop.store, "history", on=day(1))
    [remedy] = repair_store(load_pipeline(shop.file)).remedies
    assert f"lose the history of {day(1)}" in remedy.effect
    with pytest.raises(OffkilterError, match="--yes"):
        repair(shop.file)
    assert shop.store.latest() == before

    repair(shop.file, "--yes")
    assert shop.rows("history") == [row for row in results["history"].to_pylist() if row["time"].date() != day(1)]
    assert shop.rows("incidents", day=day(1)) == results["incidents"].to_pylist() != []


def test_neither_a_damaged_manifest_nor_its_repair_brings_back_a_forgotten_customer(shop, repair):
    forget_customer(shop.pipeline, "eyelet")
    [number], history = shop.store.numbers(), shop.rows("history")
    original, copy = shop.store.manifest_uris(number)
    for harm in (lambda: spoil(original), Path(original).unlink, lambda: spoil(copy)):
        harm()
        assert shop.rows("history") == history
        assert "other file" in repair(shop.file)

    spoil(original), spoil(copy)
    with pytest.raises(OffkilterError, match=f"{original}: is damaged"):
        shop.run(0)
    with pytest.raises(OffkilterError, match="--yes"):
        repair(shop.file)
    repair(shop.file, "--yes")
    assert shop.rows("history") == history
    assert shop.store.latest().forgotten == (forgotten_name("eyelet"),)


def test_a_lost_version_falls_back_on_the_one_before(shop):
    before = shop.store.latest()
    lost = shop.store.commit(before, "compact")
    for uri in shop.store.manifest_uris(lost.number):
        spoil(uri)
    assert not repair_store(load_pipeline(shop.file)).made
    repair_store(load_pipeline(shop.file), drop=True)
    assert shop.store.numbers() == [before.number, lost.number + 1]
    assert shop.store.latest().tables == before.tables


def test_what_is_set_aside_can_not_be_made_again(shop):
    latest = shop.store.latest()
    spoil_table(shop.store, "history", on=day(0))
    aside = Snapshot(tables=latest.tables, sources=latest.sources)
    shop.store.commit(latest.model_copy(update={"tables": {}, "set_aside": (aside,)}), "publish")
    assert not repair_store(load_pipeline(shop.file)).made
    repair_store(load_pipeline(shop.file), drop=True)
    [left] = shop.store.latest().set_aside
    assert day(0) not in left.sources.days and day(-42) in left.sources.days
    assert find_damage(shop.store, shop.store.latest(), "anomaly").uris == []


def test_the_only_record_of_who_is_forgotten_is_never_thrown_away(old):
    manifests = old / "store/orders/manifests"
    spoil(str((manifests / "00000001.json").rename(manifests / "00000002.json")))
    with pytest.raises(OffkilterError, match="which customers were forgotten"):
        repair_store(load_pipeline(old / "orders.yaml"), drop=True)


@pytest.mark.parametrize("harm", [b'{"incident": "a', b"\xff\n", b'{"incident": "a", "verdict": "seal"}\n'])
def test_the_readable_verdicts_of_a_damaged_file_are_kept(old, repair, harm):
    file = old / "orders.yaml"
    store = Store.of(load_pipeline(file))
    [entry] = files.walk(store.uri("verdicts"))
    record_verdict(store, offkilter.read(file, "incidents")["id"][0].as_py(), "false_alarm", "ana")
    before = current_verdicts(store)
    files.write(entry.uri, files.read(entry.uri) + harm)
    with pytest.raises(OffkilterError, match="--yes"):
        repair(file)
    assert "keep its 1 readable verdict" in repair(file, "--yes")
    assert current_verdicts(store) == before


def test_a_supervised_model_and_its_predictions_are_made_again(old, repair):
    file = old / "invoices.yaml"
    store, before = Store.of(load_pipeline(file)), offkilter.read(file, "predictions")
    spoil_table(store, "predictions"), spoil_table(store, "model_files")
    source = (old / "invoices.csv").rename(old / "away")
    assert not repair_store(load_pipeline(file)).made
    source.rename(old / "invoices.csv")
    repair(file)
    assert offkilter.read(file, "predictions").num_rows == before.num_rows
    assert len(store.latest().generations) == 1
