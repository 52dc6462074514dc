"""A user's `module:function`: finding its files, importing them inside a task, and running it in a child process."""

import ast
import importlib
import multiprocessing
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from offkilter.errors import OffkilterError, did_you_mean
from offkilter.supervised.config import SupervisedPipeline

Result = TypeVar("Result")
_FORK = multiprocessing.get_context("fork")  # the child shares the task's readings and modules


def user_functions(pipeline: SupervisedPipeline) -> list[str]:
    return [each for functions in pipeline.features.series.values() for each in functions if ":" in each]


def module_files(pipeline: SupervisedPipeline) -> dict[str, str]:
    """The named modules that lie beside the pipeline file, and those there that they import, by relative path."""
    folder = Path(pipeline.file).parent
    found: dict[str, str] = {}
    waiting = [function.partition(":")[0] for function in user_functions(pipeline)]
    while waiting:
        steps = waiting.pop().split(".")
        for stem in ("/".join(steps[: depth + 1]) for depth in range(len(steps))):
            for name in (f"{stem}.py", f"{stem}/__init__.py"):
                if stem and name not in found and (folder / name).is_file():
                    found[name] = str(folder / name)
                    waiting.extend(_imports(folder / name, name.split("/")[:-1]))
    return dict(sorted(found.items()))


def _imports(file: Path, package: list[str]) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError as error:
        raise OffkilterError(f"features.series: {file.name}: line {error.lineno}: {error.msg}.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*parent, node.module, alias.name])) for alias in node.names)


@contextmanager
def importable(sources: dict[str, bytes]) -> Iterator[None]:
    """Python workers outlive a run, so the modules are forgotten afterwards: an edited one must not stay cached."""
    roots = {name.split("/")[0].removesuffix(".py") for name in sources}

    def forget() -> dict[str, Any]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in roots}

    with tempfile.TemporaryDirectory() as folder:
        for name, content in sources.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        shadowed = forget()
        sys.path.insert(0, folder)
        try:
            yield
        finally:
            sys.path.remove(folder)
            forget()
            sys.modules.update(shadowed)


def load_function(function: str) -> Callable[..., Any]:
    module_name, _, name = function.partition(":")
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise OffkilterError(
            f'features.series: importing "{module_name}" failed with {type(error).__name__}: {error}. '
            "A module must lie beside the pipeline file, or be installed on the cluster."
        ) from None
    found = getattr(module, name, None)
    if not callable(found):
        hint = did_you_mean(name, [each for each in dir(module) if not each.startswith("_")])
        raise OffkilterError(f'features.series: {module_name} has no function "{name}".{hint}')
    return found


def map_isolated(
    work: Callable[[int], Result], died: Callable[[int, bool], Result], count: int, seconds: float
) -> list[Result]:
    """`work` for each number below `count`, with a time limit for each.

    Where a child dies, `died` gives the result, from the number and whether time ran out. A new child goes on.
    """
    results: list[Result] = []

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
            results.append(died(len(results), child.exitcode == -signal.SIGALRM))
    return results
