"""Conversations that can be gone through more than once, with one in memory at a time."""

import io
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import TypeVar

from ctxcli.core.errors import CtxError, Warn
from ctxcli.core.transcript import Transcript
from ctxcli.input import batch

R = TypeVar("R")
Watch = Callable[[str], AbstractContextManager[batch.Progress | None]]  # shows the progress of a named task

_EFFORT_OF_A_ROW = 3  # times that of counting


@dataclass
class Logs:
    source: batch.Source | Sequence[Transcript]
    warn: Warn = lambda _: None
    watch: Watch = lambda _: nullcontext()

    def each(self, job: Callable[[Transcript], R], task: str | None, rows: int = 0) -> Iterator[R]:
        """The job's result for each conversation. `job` must be picklable, and `rows` is how many strategies it plays.

        A `task` gets a progress bar, by the bytes read.
        """
        if not isinstance(self.source, batch.Source):
            yield from map(job, self.source)
            return
        if "-" in self.source.paths:
            sys.stdin.buffer.seek(0)
        warn, self.warn = self.warn, lambda _: None  # later passes would say the same again
        with self.watch(task) if task else nullcontext() as progress:
            yield from batch.each(job, self.source, warn, progress, _EFFORT_OF_A_ROW * (1 + rows))


@contextmanager
def open_logs(source: batch.Source, warn: Warn, watch: Watch) -> Iterator[Logs]:
    """What can be read only once is first copied to a private temporary file."""
    with ExitStack() as stack:
        paths = tuple(rereadable(path, stack) for path in dict.fromkeys(source.paths))
        yield Logs(replace(source, paths=paths), warn, watch)


def rereadable(path: str, stack: ExitStack) -> str:
    """A path for the same input that can be read again until `stack` closes. Standard input stays `-`."""
    try:
        if path == "-":
            copy = stack.enter_context(TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(sys.stdin.buffer, copy)
            stack.callback(setattr, sys, "stdin", sys.stdin)
            sys.stdin = stack.enter_context(io.TextIOWrapper(copy, "utf-8"))
        elif Path(path).is_fifo():
            target = Path(stack.enter_context(TemporaryDirectory()), Path(path).name)
            with open(path, "rb") as pipe, target.open("wb") as stream:
                shutil.copyfileobj(pipe, stream)
            return str(target)
    except OSError as error:
        raise CtxError(f"cannot read it: {error.strerror}", "stdin" if path == "-" else path) from error
    return path
