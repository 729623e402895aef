"""The one error type, and the wording that its messages share."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from enum import IntEnum

Warn = Callable[[str], None]
_KINDS_REMEMBERED = 10_000
# A flag, with any placeholder for its value. Quoted text is the user's own, and is matched only to be passed over.
_FLAG = r"(?<!\w)'[^']*'|(?<![\w-])--([a-z][a-z-]*)( (?=[A-Z]{2}|\w+://))?"


class Status(IntEnum):
    """The exit status that an error leads to."""

    REFUSED = 1
    BAD_INPUT = 2
    SERVICE_FAILED = 3


class CtxError(Exception):
    """A failure the user can act on: the cause, where it is, and the way out."""

    def __init__(self, cause: str, place: str = "", hint: str = "", status: Status = Status.BAD_INPUT) -> None:
        # Passing every field up keeps the error whole when it is pickled back from a worker.
        super().__init__(cause, place, hint, status)
        self.cause, self.place, self.hint, self.status = cause, place, hint, status

    def __str__(self) -> str:
        sentence = f"{self.place}: {self.cause}" if self.place else self.cause
        return f"{sentence.rstrip('.')}. {self.hint}".rstrip()


class NoInput(Exception):
    """A command would wait on a terminal for a log, so it shows its help instead."""


class WarnOnce:
    """Passes on only the first warning of each kind, or the first few `times`. It holds a bounded number of kinds."""

    def __init__(self, warn: Warn, times: int = 1) -> None:
        self._warn, self._times = warn, times
        self._given: dict[str, list[str]] = {}

    def __call__(self, warning: str, kind: str = "") -> None:
        """`kind` is what the repeats of a warning have in common, if that is not their whole text."""
        if len(self._given) > _KINDS_REMEMBERED:
            self._given.clear()
        given = self._given.setdefault(kind or warning, [])
        if len(given) < self._times:
            given.append(warning)
            self._warn(f"{warning}; not repeated again" if 1 < self._times == len(given) else warning)

    @property
    def given(self) -> list[str]:
        return [warnings[0] for warnings in list(self._given.values())]  # another thread may add one


def log_warning(message: str) -> None:
    """How Python callers are warned."""
    import logging

    logging.getLogger("ctxcli").warning("%s", with_keywords(message))


def with_keywords(message: str) -> str:
    """The message for a Python caller, with `max_tokens` in place of `--max-tokens` and so on."""
    return re.sub(_FLAG, lambda flag: flag[1].replace("-", "_") + "=" * bool(flag[2]) if flag[1] else flag[0], message)


@contextmanager
def errors_name_keywords() -> Iterator[None]:
    """Wraps each public Python function, so that its errors name keywords and not flags."""
    try:
        yield
    except CtxError as error:
        error.cause, error.hint = with_keywords(error.cause), with_keywords(error.hint)
        error.args = (error.cause, error.place, error.hint, error.status)
        raise


def unknown_name(kind: str, name: str, choices: Iterable[str], place: str = "") -> CtxError:
    """The error for a mistyped name, with the nearest right one."""
    known = sorted(choices)
    nearest = get_close_matches(name.lower(), known, n=1)
    if nearest:
        hint = f"Did you mean {nearest[0]!r}?"
    else:
        hint = f"Choose from: {', '.join(known)}." if known else "There are none to choose from."
    return CtxError(f"unknown {kind} {name!r}", place, hint)


def missing_extra(feature: str, extra: str) -> CtxError:
    """The error for an optional dependency that is not installed."""
    return CtxError(f"{feature} needs the {extra!r} extra", hint=f"Install it with: {_install_command(extra)}")


def _install_command(extra: str) -> str:
    """Reinstall from wherever this copy came from: the name on PyPI belongs to another project."""
    import json
    import shlex
    import sys
    from importlib.metadata import distributions

    recorded = next((found.read_text("direct_url.json") for found in distributions(name="ctxcli")), None)
    origin = json.loads(recorded or "{}")
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    if "url" not in origin:
        return f"{pip} '.[{extra}]' (in a clone of the project)"
    url = f"{origin['vcs_info']['vcs']}+{origin['url']}" if "vcs_info" in origin else origin["url"]
    return f"{pip} {shlex.quote(f'ctxcli[{extra}] @ {url}')}"
