"""From a command's flags to its logs, the prices of their models, and the guard that keeps outputs off them."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from ctxcli.core.config import Config
from ctxcli.core.errors import CtxError, NoInput
from ctxcli.core.files import Guard, identity
from ctxcli.settings import InputSettings, ModelSettings

if TYPE_CHECKING:
    from ctxcli.input.source import Source
    from ctxcli.pricing import Catalog

until_the_end = ExitStack()  # what the running command keeps open
_copies_of_pipes: dict[str, str] = {}  # that the guard has read, by the pipe's path
_OUTPUTS = ("out", "html", "save")  # every flag that names a file to write
_OWN_REPORT = re.compile(rb'<!doctype html>|\{\s*"format": ?"ctx-replay"|\Z')


def source_of(reading: InputSettings, paths: list[str] | None, join: bool) -> "Source":
    """What to read. `join` makes one conversation of per-request records that extend one another."""
    from ctxcli.formats.columns import TableNames
    from ctxcli.input.source import Source, app_logs

    if reading.app:
        paths = [*(paths or ()), *dict.fromkeys(path for app in reading.app for path in app_logs(app))]
    if not paths and sys.stdin.isatty():
        raise NoInput
    names = TableNames.of(reading.columns or {}, reading.roles or {}, reading.column or (), reading.role or ())
    given = {name: value for name, value in vars(reading).items() if not name.startswith(("column", "role"))}
    return Source(tuple(_copies_of_pipes.get(path, path) for path in paths or ["-"]), join=join, names=names, **given)


def catalog_for(
    source: "Source", models: ModelSettings, config: Config, named: Iterable[str | None]
) -> "tuple[Source, Catalog]":
    """The source to read, and a catalog in which the flags price only the unknown models, if there are any.

    With price flags and no `named` model, this reads the logs once to find their models.
    """
    from ctxcli.pricing import Catalog

    catalog, names = Catalog.of(models, config), set(filter(None, named))
    if not names and (models.input_price, models.output_price) != (None, None):
        from ctxcli.input.rereadable import open_logs
        from ctxcli.pricing.catalog import models_in

        logs = until_the_end.enter_context(open_logs(source, lambda _: None, lambda _: nullcontext()))
        names = {name for found in logs.each(models_in, None) for name in found}
        assert not isinstance(logs.source, Sequence)
        source = logs.source
        if "-" in source.paths:
            sys.stdin.buffer.seek(0)
    return source, catalog.among(names)


def guard_for(flags: Mapping[str, Any], reading: InputSettings | None, config: Config) -> Guard:
    """The guard for a command with these flag values. Raises `CtxError` if an output would replace an input."""
    named = {name: flags[name] for name in _OUTPUTS if flags.get(name)}
    guard = Guard({f"--{name}": path for name, path in named.items() if (name, str(path)) != ("out", "-")})
    _refuse_appending_to_a_log(flags.get("paths") or ["-"] if reading else [])
    if not named:
        return guard
    if reading:
        paths = source_of(reading, flags.get("paths"), join=False).paths
        _add_logs(guard, paths)
        existing = [path for path in named.values() if os.path.isfile(path)]
        pipes = [path for path in paths if (not sys.stdin.seekable() if path == "-" else Path(path).is_fifo())]
        guard.piped_from = [file for pipe in dict.fromkeys(pipes) if existing for file in _holding(pipe, existing)]
    if config.path:
        guard.reads(config.path, "the settings file")
    if store := flags.get("memory"):
        guard.reads(os.path.expanduser(store), "the memory store")
    for name, value in flags.items():
        if isinstance(value, Path) and name not in _OUTPUTS:
            # Saving over the baseline is how it is brought up to date.
            guard.reads(value, f"the file of --{name.replace('_', '-')}", "--save" if name == "baseline" else None)
    return guard


def _add_logs(guard: Guard, paths: tuple[str, ...]) -> None:
    from ctxcli.input.source import files_of

    files = files_of(paths)
    for file in files:
        if file.path == "-":
            if (stdin := _descriptor(sys.stdin)) is not None:
                guard.reads(stdin, "the log on standard input")
        elif len(files) == 1 and not file.in_folder:
            guard.reads(file.path, "the log", replaceable_by="--out")  # `ctx trim` checks that nothing is lost
        elif not (file.in_folder and _is_own_report(file.path)):
            guard.reads(file.path, "one of the logs")


def _holding(pipe: str, files: list[Path]) -> list[Path]:
    """Those of the files that have every line of the pipe, which does not say what it was fed from."""
    from ctxcli.input.rereadable import rereadable
    from ctxcli.input.source import File, opened

    def lines_in(path: str) -> Iterator[int]:
        if path == "-":
            sys.stdin.buffer.seek(0)
        with suppress(CtxError), opened(File(path, None), None) as reading:
            yield from (hash(line.strip()) for line in reading.stream)

    copy = _copies_of_pipes[pipe] = rereadable(pipe, until_the_end)
    until_the_end.callback(_copies_of_pipes.clear)
    holding = []
    for file in files:
        held = set(lines_in(str(file)))
        if held and all(line in held for line in lines_in(copy)):
            holding.append(file)
    if pipe == "-":
        sys.stdin.buffer.seek(0)
    return holding


def _is_own_report(path: str) -> bool:
    """Whether a file is empty, a page or a saved replay. These may be kept among the logs, and written again."""
    from ctxcli.input.source import File, opened

    with suppress(CtxError), opened(File(path, None), None) as reading:
        return bool(_OWN_REPORT.match(reading.stream.read(64)))
    return False


def _refuse_appending_to_a_log(paths: list[str]) -> None:
    """`ctx trim log >> log` would damage the log, and could go on reading its own output."""
    stdout = _descriptor(sys.stdout)
    if stdout is None or not (written := identity(stdout)) or not os.fstat(stdout).st_size:
        return
    for path in paths:
        if (file := _descriptor(sys.stdin) if path == "-" else path) is not None and identity(file) == written:
            raise CtxError(
                "it is both a log and standard output", "stdin" if path == "-" else path, "Use another file."
            )


def _descriptor(stream: TextIO) -> int | None:
    with suppress(OSError, ValueError):
        return stream.fileno()
    return None
