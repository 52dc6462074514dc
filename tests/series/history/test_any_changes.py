"""Whatever happens to the files, each day's history is true, or is unchanged with a notice that names `withdraw`."""

import random
import re
import uuid
from datetime import date

import pandas as pd
import pytest

from offkilter.buckets import days_between
from tests.series.history.source import between, events, truth

DAYS, STEPS = 14, 8


class Exporter:
    """Two systems. One writes a file for each stretch of time; the other overwrites one file with its last days."""

    def __init__(self, source, seed):
        self.source, self.choose = source, random.Random(seed)
        self.filed, self.rolled = events(DAYS, "abc", seed=seed), events(DAYS, "xy", seed=seed + 1000)
        self.now, self.window = 0.0, self.choose.choice([2.0, 2.4, 3.0])
        self.files, self.emptied = {}, {}  # the stretch of time that each holds
        self.log = []

    def true_rows(self):
        return between(self.filed, 0, self.now), between(self.rolled, 0, self.now)

    def step(self):
        changes = [self.correct, self.correct, self.duplicate, self.expire, self.expire, self.empty, self.restore]
        # A correction comes last: one that is gone before any run has read it could not be known.
        chosen = sorted(self.choose.sample(changes, 2), key=lambda change: change == self.correct)
        for change in chosen if len(self.files) > 1 else ():
            change()
        self.add()

    def add(self):
        first = max(0.0, self.now - self.choose.choice([0, 0, 0.3]))
        self.now += self.choose.choice([0.6, 1.0, 1.45]) if self.files else 1.6
        self._write(self._new_name(), (first, self.now), "add")
        self.source.write("latest.parquet", between(self.rolled, self.now - self.window, self.now))

    def correct(self):
        """Some amounts change and a row goes, in every file that has them."""
        rows = between(self.filed, *self.files[self.choose.choice(sorted(self.files))])
        changed = self.choose.sample(list(rows.index), 4)
        times = self.filed["at"][changed]
        self.filed.loc[changed, "amount"] += 7
        self.filed = self.filed.drop(changed[0])
        for name, stretch in sorted(self.files.items()):
            if len(between(times.to_frame(), *stretch)):
                if self.choose.random() < 0.5:
                    self._remove(name, "rename")
                    name = self._new_name()
                self._write(name, stretch, "correct")

    def duplicate(self):
        name = self.choose.choice(sorted(self.files))
        self._write(name.replace(".parquet", " (1).parquet"), self.files[name], "duplicate")

    def expire(self):
        if len(self.files) > 1:
            self._remove(min(self.files, key=self.files.get), "expire")

    def empty(self):
        if len(self.files) > 1:
            name = self.choose.choice(sorted(self.files))
            self.emptied[name] = self.files.pop(name)
            self.source.write(name, b"")
            self.log.append(("empty", name))

    def restore(self):
        for name in list(self.emptied):
            self._write(name, self.emptied.pop(name), "restore")

    def _new_name(self):
        return f"part-00000-{uuid.UUID(int=self.choose.getrandbits(128))}.c000.parquet"

    def _write(self, name, stretch, why):
        self.files[name] = stretch
        self.emptied.pop(name, None)
        self.source.write(name, between(self.filed, *stretch))
        self.log.append((why, name, stretch))

    def _remove(self, name, why):
        del self.files[name]
        self.source.remove(name)
        self.log.append((why, name))


def by_day(history):
    days = {}
    for (customer, time, metric), value in history.items():
        days.setdefault((customer, time.date()), {})[time.hour, metric] = value
    return days


def days_to_withdraw(notices):
    ranges = re.findall(r"withdraw FILE --from (\S+) --to (\S+)", " ".join(notices))
    return {day for ends in ranges for day in days_between(*map(date.fromisoformat, ends))}


@pytest.mark.parametrize("seed", [4, 9])
def test_history_is_true_or_unchanged_with_a_notice(source, seed):
    exporter, before, was_wrong, noticed = Exporter(source, seed), {}, set(), set()
    for _ in range(STEPS):
        exporter.step()
        found, true = by_day(source.read()), by_day(truth(*exporter.true_rows()))
        wrong = {key for key in found.keys() | true.keys() if found.get(key) != true.get(key)}
        # A day that was left undecided may later gain hours, while the correction that it missed is gone for good.
        mended = {key for key in was_wrong if found[key].items() <= true[key].items() | before[key].items()}
        noticed |= days_to_withdraw(source.notices)
        unexplained = [key for key in wrong - mended if key[1] not in noticed or found.get(key) != before.get(key)]
        assert not unexplained, pd.Series([*exporter.log, *source.notices]).to_list()
        exporter.log.append(("read", wrong))
        before, was_wrong = found, wrong & found.keys()
    assert len(wrong) < len(true) / 5
