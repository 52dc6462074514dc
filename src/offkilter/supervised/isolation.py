"""Runs a user's code in a child process, so that a crash or an endless loop costs one result and not the task."""

import multiprocessing
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TypeVar

Result = TypeVar("Result")
_FORK = multiprocessing.get_context("fork")  # the child shares the task's readings and modules


@dataclass(frozen=True)
class Died:
    timed_out: bool


def map_isolated(work: Callable[[int], Result], count: int, seconds: float) -> list[Result | Died]:
    """`work` for each number below `count`, with a time limit for each. A new child goes on where one has died."""
    results: list[Result | Died] = []

    def serve(receiver: Connection, sender: Connection) -> None:
        receiver.close()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # ends the process even inside native code
        for place in range(len(results), count):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            sender.send(work(place))

    while len(results) < count:
        receiver, sender = _FORK.Pipe(duplex=False)
        child = _FORK.Process(target=serve, args=(receiver, sender))
        child.start()
        sender.close()
        with receiver, suppress(EOFError):
            while len(results) < count:
                results.append(receiver.recv())
        child.join()
        if len(results) < count:
            results.append(Died(timed_out=child.exitcode == -signal.SIGALRM))
    return results
