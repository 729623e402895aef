"""The inside of a worker process: it reads calls from one pipe, runs them, and writes their outcomes to another."""

import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NoReturn

from ctxcli.core.jsonio import room_to_nest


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


def serve(calls: IO[bytes], outcomes: IO[bytes]) -> NoReturn:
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
    serve(sys.stdin.buffer, os.fdopen(os.dup(1), "wb"))
