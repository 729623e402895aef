"""A Dask cluster. Items travel inside their tasks, so the scheduler can run a lost worker's share again."""

import logging
import operator
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from ctxcli.core.errors import CtxError, Status, missing_extra
from ctxcli.core.jsonio import room_to_nest
from ctxcli.input.executors import Pending, within
from ctxcli.input.executors.pool import attempt, unpack
from ctxcli.version import __version__

CONNECT_SECONDS = 5.0
NO_WORKER_SECONDS = 60.0  # a cluster may be starting workers, or replacing one
_GREETING_SECONDS = 3.0
_POLL_SECONDS = 2.0


class Cluster:
    def __init__(self, function: Callable[[Any], Any], address: str) -> None:
        try:
            import dask.config
            import distributed
        except ImportError as error:
            raise missing_extra("--scheduler", "dask") from error
        self._function = pickle.dumps(function)
        self._address = address
        with ExitStack() as opened:
            opened.enter_context(_quiet("distributed"))
            opened.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}))
            with self._failures("cannot reach the Dask scheduler", "Check the address, such as tcp://HOST:8786."):
                self._client = _connect(distributed.Client, address)
            opened.callback(self._client.close)
            self._measure()
            self._opened = opened.pop_all()

    def submit(self, item: Any) -> Pending:
        # As bytes, because Dask would search lists and tuples for tasks of its own.
        arguments = (__version__, self._function, pickle.dumps((operator.call, (item,))))
        with self._failures("lost the Dask scheduler", "Check that it is running."):
            return _Task(self, self._client.submit(_ctx_task, *arguments, pure=False))

    def close(self) -> None:
        self._opened.close()

    def wait_for(self, future: Any) -> bytes:
        hint = f"Check the cluster's logs, and that its scheduler and workers have ctx {__version__} installed."
        with self._failures("the Dask cluster failed", hint):
            while True:
                try:
                    outcome: bytes = future.result(timeout=_POLL_SECONDS)
                    return outcome
                except TimeoutError:
                    self._measure()

    def _measure(self) -> None:
        """Follow the cluster's size, and do not wait for ever on an empty one."""
        with self._failures("the Dask cluster has no workers that answer", "Start one with: dask worker ADDRESS"):
            self._client.wait_for_workers(1, timeout=NO_WORKER_SECONDS)
            self.threads = max(1, sum(self._client.nthreads().values()))

    @contextmanager
    def _failures(self, cause: str, hint: str) -> Iterator[None]:
        try:
            yield
        except CtxError:
            raise
        except Exception as error:  # Dask's errors have no common base
            detail = " ".join(str(error).split())[:200] or type(error).__name__
            raise CtxError(f"{cause} ({detail})", self._address, hint, Status.SERVICE_FAILED) from error


@dataclass(frozen=True)
class _Task:
    cluster: Cluster
    future: Any

    def done(self) -> bool:
        return bool(self.future.done())

    def result(self) -> Any:
        return unpack(self.cluster.wait_for(self.future))


def _connect(client: Any, address: str) -> Any:
    """Dask's own time-out ends once a connection is made: it would wait for ever for another server to greet it."""
    try:
        seconds = CONNECT_SECONDS + _GREETING_SECONDS
        return within(seconds, lambda: client(address, timeout=CONNECT_SECONDS, set_as_default=False))
    except (TimeoutError, MemoryError) as error:  # Dask reads another protocol's first bytes as a huge length
        raise ConnectionError("what listens there does not answer as Dask does") from error


def _ctx_task(version: str, function: bytes, call: bytes) -> bytes:
    if version != __version__:
        raise RuntimeError(f"a worker has ctx {__version__}")
    with room_to_nest():
        return attempt(call, pickle.loads(function))


@contextmanager
def _quiet(name: str) -> Iterator[None]:
    """Dask logs a traceback for failures that are reported here in a sentence."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)
