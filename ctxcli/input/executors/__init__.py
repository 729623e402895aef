"""Runs one function over many items: in this process, in worker processes, or on a Dask cluster."""

import operator
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any, Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

ITEMS_PER_WORKER = 3  # enough that one slow item does not leave the other workers idle


class Pending(Protocol):
    def done(self) -> bool: ...

    def result(self) -> Any:
        """Wait for the function's value, or raise what it raised."""


def ordered_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    jobs: int = 1,
    scheduler: str | None = None,
    fork: bool = False,
) -> Generator[Result, None, None]:
    """Like `map`, errors included, but spread over `jobs` processes or the cluster at `scheduler`.

    The function, items and results must be picklable. Only a few items per worker are read ahead. `Pool` explains
    `fork`.
    """
    if scheduler:
        from ctxcli.input.executors.cluster import Cluster

        with closing(Cluster(function, scheduler)) as cluster:
            yield from _in_order(cluster.submit, items, lambda: ITEMS_PER_WORKER * cluster.threads)
    elif jobs > 1:
        from ctxcli.input.executors.pool import Pool

        with closing(Pool(partial(partial, function), jobs, fork=fork)) as pool:
            yield from _in_order(partial(pool.submit, operator.call), items, lambda: ITEMS_PER_WORKER * jobs)
    else:
        yield from map(function, items)


def _in_order(
    submit: Callable[[Item], Pending], items: Iterable[Item], capacity: Callable[[], int]
) -> Generator[Any, None, None]:
    source, waiting = iter(items), deque[Pending]()
    failure: Exception | None = None
    while True:
        try:
            waiting.append(submit(next(source)))
        except StopIteration:
            break
        except Exception as error:  # a serial run would have given the earlier results first
            failure = error
            break
        while waiting and (len(waiting) >= capacity() or waiting[0].done()):
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()
    if failure:
        raise failure


def within(seconds: float, call: Callable[[], Result]) -> Result:
    """Limits a whole call, for libraries whose own time-outs cover only each read.

    Raises `TimeoutError`. The call is then abandoned, in a thread that does not hold up the process's exit.
    """
    from concurrent.futures import Future  # slow to import
    from threading import Thread

    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return outcome.result(seconds)
