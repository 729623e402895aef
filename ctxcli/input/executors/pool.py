"""Worker processes on this machine, for batches and for the proxy. Run as a module, this is one such worker.

Each has pipes of its own. The standard library's pools share one result queue, which hangs if a worker is killed while
writing to it, and neither they nor loky can stop one call and keep the rest.
"""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from math import inf
from time import monotonic
from typing import IO, Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar

from ctxcli.core.errors import CtxError, Status
from ctxcli.core.jsonio import room_to_nest

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

GRACE_SECONDS = 1.0  # for a cancelled call to end by itself, which spares its worker and all that it has cached
_PIPE_BYTES = 1 << 20  # so that most calls cross in one write


class Pool(Generic[T]):
    """Up to `size` processes, each with one object that `make` builds. For use from one thread.

    A worker runs up to `threads` calls at once. A call goes to the oldest worker that has had no call open for more
    than `patience` seconds, so with some patience nearly all calls meet the same object. `fork` starts workers much
    faster where it is safe, and is for work that does not tokenize, as tokenizers keep threads.
    """

    def __init__(
        self, make: Callable[[], T], size: int, threads: int = 1, patience: float = 0, fork: bool = False
    ) -> None:
        self._opening, self._size, self._patience = pickle.dumps((make, threads)), size, patience
        self._workers: list[_Worker] = []
        if fork and sys.platform == "linux" and threading.active_count() == 1:
            with suppress(OSError):
                self._workers.extend(_Worker(_Fork(), self._opening) for _ in range(size))

    def submit(self, method: Callable[Concatenate[T, P], R], *arguments: P.args, **_: P.kwargs) -> Future[R]:
        """The method's outcome in a worker, or a `CtxError` if the worker dies. Cancelling it stops the work."""
        return self._choose().submit(pickle.dumps((method, arguments)))

    def close(self) -> None:
        """Abandons the calls that are open."""
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.join()

    def _choose(self) -> "_Worker":
        self._workers = [worker for worker in self._workers if not worker.has_ended]
        usable = [worker for worker in self._workers if not worker.is_retired]
        if free := next((worker for worker in usable if not worker.is_busy(self._patience)), None):
            return free
        if len(usable) < self._size:
            self._workers.append(_Worker(_spawn(), self._opening))
            return self._workers[-1]
        return min(usable, key=lambda worker: len(worker.open_calls))


class _Worker:
    """One process, with a thread that writes to it and one that reads from it. They start with its first call."""

    def __init__(self, process: "subprocess.Popen[bytes] | _Fork", opening: bytes) -> None:
        assert process.stdin and process.stdout
        self.process, self._input, self._output = process, process.stdin, process.stdout
        self.open_calls: dict[int, tuple[Future[Any], float]] = {}  # each with the time at which it was made
        self.is_retired = self.has_ended = False
        self._opening, self._ready_at, self._numbers, self._lock = opening, inf, itertools.count(), threading.Lock()
        self._writer, self._reader = ThreadPoolExecutor(1), threading.Thread(target=self._read, daemon=True)

    def is_busy(self, patience: float) -> bool:
        with self._lock:
            oldest = min((made_at for _, made_at in self.open_calls.values()), default=None)
        return oldest is not None and (not patience or monotonic() - max(oldest, self._ready_at) > patience)

    def submit(self, call: bytes) -> Future[Any]:
        future, number = Future[Any](), next(self._numbers)
        with self._lock:
            if self.has_ended:
                raise _failure("a worker process has just ended")
            self.open_calls[number] = future, monotonic()
            self._writer.submit(self._write, (b"" if number else self._opening) + pickle.dumps((number, call)))
        if not number:
            self._reader.start()
        future.add_done_callback(lambda done: self._abandon(number) if done.cancelled() else None)
        return future

    def join(self) -> None:
        if self._reader.ident is None:
            self._reader.start()
        self._reader.join()

    def _write(self, data: bytes) -> None:
        with suppress(OSError):  # the reader reports a worker that has died
            self._input.write(data)
            self._input.flush()

    def _read(self) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            while True:
                self._deliver(*pickle.load(self._output))
        self.is_retired = True
        self.process.kill()
        status = self.process.wait()
        end = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        with self._lock:
            self.has_ended = True
        for future, _ in list(self.open_calls.values()):
            with suppress(InvalidStateError):
                future.set_exception(_failure(f"a worker process {end}, perhaps for lack of memory"))
        self._writer.shutdown(cancel_futures=True)
        with suppress(OSError), self._output, self._input:  # the input may hold bytes that nobody will read
            pass

    def _deliver(self, number: int | None, outcome: bytes) -> None:
        if number is None:
            self._ready_at = monotonic()
            return
        with self._lock:
            future, _ = self.open_calls.pop(number)
        try:
            future.set_result(unpack(outcome))
        except Exception as error:
            with suppress(InvalidStateError):  # it was cancelled
                future.set_exception(error)
        self._end_if_unwanted()

    def _abandon(self, number: int) -> None:
        """A thread cannot be stopped, so the process takes no more calls, and is killed once nobody waits for it."""

        def retire() -> None:
            self.is_retired |= number in self.open_calls
            self._end_if_unwanted()

        timer = threading.Timer(GRACE_SECONDS, retire)
        timer.daemon = True
        timer.start()

    def _end_if_unwanted(self) -> None:
        with self._lock:
            if self.is_retired and all(future.cancelled() for future, _ in self.open_calls.values()):
                self.process.kill()


def _spawn() -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "ctxcli.input.executors.pool"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pipesize=_PIPE_BYTES,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C reaches only the parent, which stops its workers
        )
    except OSError as error:
        raise _failure(f"cannot start a worker process: {error.strerror}") from error


class _Fork:
    """A copy of this process, with the part of `Popen`'s interface that a worker needs."""

    def __init__(self) -> None:
        (calls, to_worker), (from_worker, outcomes) = os.pipe(), os.pipe()
        self._pid: int | None = os.fork()
        if not self._pid:
            os.setsid()
            os.close(to_worker)
            os.close(from_worker)
            _run_worker(os.fdopen(calls, "rb"), os.fdopen(outcomes, "wb"))
        os.close(calls)
        os.close(outcomes)
        self.stdin: IO[bytes] = os.fdopen(to_worker, "wb")
        self.stdout: IO[bytes] = os.fdopen(from_worker, "rb")

    def kill(self) -> None:
        if pid := self._pid:
            os.kill(pid, signal.SIGKILL)

    def wait(self) -> int:
        pid, self._pid = self._pid, None
        assert pid
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _failure(cause: str) -> CtxError:
    return CtxError(cause, status=Status.SERVICE_FAILED)


def attempt(call: bytes, target: Any) -> bytes:
    """Runs a pickled function and arguments on `target`. Returns the pickled value or error, for `unpack`."""
    try:
        function, arguments = pickle.loads(call)
        return pickle.dumps((function(target, *arguments), None))
    except Exception as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return pickle.dumps((None, error))


def unpack(outcome: bytes) -> Any:
    value, error = pickle.loads(outcome)
    if error is not None:
        raise error
    return value


def _run_worker(calls: IO[bytes], outcomes: IO[bytes]) -> NoReturn:
    """Runs until `calls` ends, which it does when the parent dies. The process then exits, even in mid-call."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager signals it too, while requests are still open
    os.dup2(2, 1)  # a user's stage may print
    writing = threading.Lock()

    def answer(number: int | None, work: Callable[..., bytes], *arguments: Any) -> None:
        try:
            outcome = work(*arguments)
            with writing:
                pickle.dump((number, outcome), outcomes)
                outcomes.flush()
        except BaseException as error:  # the caller would otherwise wait for ever
            _exit(error)

    try:
        with room_to_nest():
            make, threads = pickle.load(calls)
            target, running = make(), ThreadPoolExecutor(threads)
            answer(None, bytes)  # says that it is ready
            while True:
                number, call = pickle.load(calls)
                running.submit(answer, number, attempt, call, target)
    except BaseException as error:
        _exit(error)


def _exit(error: BaseException) -> NoReturn:
    if not isinstance(error, EOFError | BrokenPipeError | pickle.UnpicklingError):  # those mean that the parent is gone
        traceback.print_exception(error)
    os._exit(1)


if __name__ == "__main__":
    _run_worker(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
