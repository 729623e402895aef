"""The `ctx` entry point."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn, TextIO

import typer

from ctxcli.cli.command import ClosedPipe, GroupedHelp
from ctxcli.cli.output import tell
from ctxcli.core.errors import CtxError
from ctxcli.core.jsonio import room_to_nest
from ctxcli.version import __version__

# Each is in the module of its name.
_COMMANDS = (
    "count",
    "audit",
    "trim",
    "show",
    "replay",
    "run",
    "serve",
    "mcp",
    "check",
    "tune",
    "strategies",
    "models",
    "memory",
)


def build_app(commands: Sequence[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(
        name="ctx",
        callback=_root,
        no_args_is_help=True,
        rich_markup_mode=None,  # plain help starts faster
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in commands:
        command = getattr(import_module(f"ctxcli.cli.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            own_flags_first = {"allow_interspersed_args": name != "run"}  # the rest belong to the command that it runs
            app.command(name, cls=GroupedHelp, context_settings=own_flags_first)(command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ctx {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Count, trim and replay LLM conversation logs.

    \b
    Examples:
      ctx count chat.jsonl
      ctx trim chat.jsonl --max-tokens 4000
      ctx replay logs/
      ctx run -- claude
    """


def run() -> None:
    for name, mode in (("stdin", "r"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it is closed, and `print` would fall back on stdout
            setattr(sys, name, stand_in := open(os.devnull, mode))  # noqa: SIM115
            os.set_inheritable(stand_in.fileno(), True)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        if sys.stdout is None:
            raise CtxError("cannot write the output: standard output is closed")
        try:
            # Building only the command that was asked for shortens the start.
            asked = [name for name in sys.argv[1:2] if name in _COMMANDS]
            with room_to_nest():
                build_app(asked if asked or sys.argv[1:] == ["--version"] else _COMMANDS)(prog_name="ctx")
        finally:
            sys.stdout.flush()
    except CtxError as error:
        _fail(error)
    except (ClosedPipe, BrokenPipeError):
        _discard(sys.stdout)
    except OSError as error:  # code that opens a file reports its own failures, which leaves the standard streams
        _discard(sys.stdout)
        reason = error.strerror or str(error)
        _fail(
            CtxError(reason, str(error.filename)) if error.filename else CtxError(f"cannot write the output: {reason}")
        )


def _fail(error: CtxError) -> NoReturn:
    try:
        tell(f"error: {error}")
    except OSError:
        _discard(sys.stderr)
    sys.exit(int(error.status))


def _discard(stream: TextIO) -> None:
    """Python flushes once more on exit, which would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
