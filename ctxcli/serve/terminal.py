"""Runs a command as if ctx were not there: with the terminal, the signals and an exit status of its own."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ctxcli.core.errors import Warn

_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_FROM_THE_KEYBOARD = ("SIGINT", "SIGQUIT", "SIGTSTP")  # a terminal sends these to the command itself
_NOT_RUNNABLE, _NOT_FOUND, _SIGNALLED = 126, 127, 128  # exit statuses, as in a shell


class Terminal:
    """Leaves the terminal to the command: while it is entered, what ctx and its workers write to stderr is dropped."""

    def __init__(self, tell: Warn) -> None:
        self.has_run = False
        self._tell, self._stderr = tell, os.dup(2)

    def __enter__(self) -> "Terminal":
        self._silence()
        return self

    def __exit__(self, *_: object) -> None:
        os.dup2(self._stderr, 2)
        os.close(self._stderr)

    def _silence(self) -> None:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)

    def tell(self, message: str) -> None:
        os.dup2(self._stderr, 2)
        with suppress(OSError):
            self._tell(message)
        self._silence()

    def run(self, command: list[str], env: dict[str, str]) -> int:
        """Runs the command to its end, and returns its status as a shell would."""
        with _passing_on_signals() as adopt:
            try:
                child = subprocess.Popen(command, env=env, stderr=self._stderr, close_fds=False)
            except OSError as error:
                self.tell(f"error: cannot run {command[0]}: {error.strerror}.")
                return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
            self.has_run = True
            adopt(child)
            status = _wait(child)
        return _SIGNALLED - status if status < 0 else status


@contextmanager
def _passing_on_signals() -> Iterator[Callable[["subprocess.Popen[bytes]"], None]]:
    """Gives a function that takes the child. Signals that came before it are passed on then."""
    children: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if not children:
            early.append(number)
        elif signal.Signals(number).name in _PASSED_ON or not _is_in_the_foreground():
            with suppress(ProcessLookupError):
                os.kill(children[0].pid, number)

    def adopt(child: "subprocess.Popen[bytes]") -> None:
        children.append(child)
        for number in early:
            child.send_signal(number)

    numbers = [getattr(signal, name) for name in (*_PASSED_ON, *_FROM_THE_KEYBOARD) if hasattr(signal, name)]
    # One that is ignored, as under nohup, stays so, and the command inherits that.
    before = {n: signal.signal(n, pass_on) for n in numbers if signal.getsignal(n) is not signal.SIG_IGN}
    try:
        yield adopt
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _wait(child: "subprocess.Popen[bytes]") -> int:
    """When the command suspends itself, as at Ctrl-Z, so does ctx, or the shell would not get its terminal back."""
    if os.name != "posix":
        return child.wait()
    while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
        if _foreground_group() is not None:
            os.kill(os.getpid(), signal.SIGSTOP)
            os.kill(child.pid, signal.SIGCONT)
    child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode


def _is_in_the_foreground() -> bool:
    return os.name != "posix" or _foreground_group() == os.getpgrp()


def _foreground_group() -> int | None:
    """None if this process has no terminal."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None
