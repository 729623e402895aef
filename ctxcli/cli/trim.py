"""`ctx trim`."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from ctxcli.cli.command import command, flag
from ctxcli.cli.output import print_json, tell, warn
from ctxcli.cli.reading import source_of
from ctxcli.core.config import Config
from ctxcli.core.errors import CtxError, Status, WarnOnce
from ctxcli.core.files import atomic_write, identity
from ctxcli.settings import (
    InputSettings,
    LlmSettings,
    MemorySettings,
    ModelSettings,
    OutputSettings,
    ShapingSettings,
    StrategySettings,
)

if TYPE_CHECKING:
    from ctxcli.core.transcript import Transcript
    from ctxcli.input.in_place import LogLayout
    from ctxcli.trim_setup import TrimSetup

_EFFORT = 6  # how many times slower than counting a trim is
_REPEATS_SHOWN = 3


class _Result(NamedTuple):
    id: str
    place: str
    request: Any = None
    warnings: tuple[str, ...] = ()
    explanation: str = ""
    refusal: CtxError | None = None
    group: Mapping[str, Any] = {}  # the fields that tie a line of the log to this conversation


@command
def trim(
    *,
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="PATH", help="A log. None, or -, reads standard input.")
    ] = None,
    chosen: StrategySettings,
    explain: Annotated[bool, flag("--explain", "Show on stderr what each stage did, and why.")] = False,
    out: Annotated[Path | None, flag("--out", "Write to this file, atomically.", "-o", metavar="FILE")] = None,
    shaping: ShapingSettings,
    output: OutputSettings,
    reading: InputSettings,
    memory: MemorySettings,
    llm: LlmSettings,
    models: ModelSettings,
    config: Config,
) -> None:
    """Print a request that fits, is valid, and keeps what matters.

    \b
    Examples:
      ctx trim chat.jsonl --max-tokens 4000
      cat chat.jsonl | ctx trim --strategy summary | jq
      ctx trim agent.jsonl --max-tokens 16000 --stable --explain
      ctx trim chat.jsonl --pin order=XG20240987 --docs passages.jsonl
    """
    source = source_of(reading, paths, join=False)
    from ctxcli.input.batch import each
    from ctxcli.trim_setup import TrimSetup

    if memory.user is not None:
        memory.require_both()
    layout = None
    if out and identity(out) and identity(out) in map(identity, source.paths):
        from ctxcli.input.in_place import plain_log_layout

        layout = plain_log_layout(source, output.output)
        output = replace(output, keep_metadata=True)
    setup = TrimSetup.of(chosen, output, shaping, llm, memory, models, config, warn)
    if setup.store:  # each conversation reads what those before it stored
        if source.scheduler or (source.jobs or 1) > 1:
            warn("with --memory, conversations are trimmed in one process, so --jobs and --scheduler are not used")
        source = replace(source, jobs=1, scheduler=None)
    results = each(partial(_trim_one, setup, explain, layout), source, warn, effort=_EFFORT)
    with _sink(out, as_array=bool(layout and layout.is_array)) as emit:
        message_lines = layout.holds_messages if layout else output.output == "jsonl"
        refused = _print_all(results, emit, message_lines, in_place=bool(layout))
        if refused and layout:
            cause = "it is left as it was, since the conversations that cannot fit would be lost"
            raise CtxError(cause, str(out), "Write to another file.", Status.REFUSED)
    if refused:
        raise typer.Exit(Status.REFUSED)


def _trim_one(setup: "TrimSetup", explain: bool, layout: "LogLayout | None", transcript: "Transcript") -> _Result:
    """Runs in whichever process has the conversation."""
    if setup.store and setup.memory.user is None:
        if not transcript.user:
            hint = "Pass --user ID, or for a table --column user=NAME."
            raise CtxError("--memory needs to know whose conversation this is", transcript.place(), hint)
        setup = setup.for_call(user=transcript.user)
    try:
        done = setup.trim(transcript)
    except CtxError as error:
        if error.status is not Status.REFUSED:
            raise
        return _Result(transcript.id, transcript.place(), refusal=error)
    told = ""
    if explain:
        from ctxcli.report.explain import explanation

        told = explanation(transcript.id, setup.options.strategy.name, done)
    group = layout.group_fields(transcript) if layout else {}
    return _Result(transcript.id, transcript.place(), done.request, done.warnings, told, group=group)


def _print_all(
    results: Iterator[_Result], emit: Callable[[object], object], message_lines: bool, in_place: bool
) -> int:
    """Returns how many conversations could not fit."""
    first = list(islice(results, 2))
    lone = len(first) == 1
    if lone and first[0].refusal:
        raise first[0].refusal
    refused = 0
    warn_sparingly = WarnOnce(warn, _REPEATS_SHOWN)  # one system prompt in a thousand records is one problem
    for result in chain(first, results):
        for warning in result.warnings:
            warn_sparingly(warning if lone else f"{result.place}: {warning}", kind=warning)
        if result.explanation:
            print(result.explanation, file=sys.stderr)
        if result.refusal:
            tell(f"error: {result.refusal}")
            refused += 1
        if not message_lines or result.request is None:
            emit(result.request)
            continue
        for message in result.request:
            emit(message | (result.group if in_place else {} if lone else {"conversation_id": result.id}))
    return refused


@contextmanager
def _sink(path: Path | None, as_array: bool) -> Iterator[Callable[[object], object]]:
    if path is None or str(path) == "-":
        yield print_json
        return
    from ctxcli.core.jsonio import dumps

    with atomic_write(path) as stream:
        if as_array:
            separators = chain([b"[\n"], repeat(b",\n"))
            yield lambda value: stream.write(next(separators) + dumps(value))
            stream.write(b"\n]\n")
        else:
            yield lambda value: stream.write(dumps(value) + b"\n")
