"""Turns a function into a command whose flags can also come from `CTX_*` variables and `ctx.toml`.

A parameter whose type is a dataclass, such as a group of settings, stands for all that dataclass's fields. A parameter
of type `Config` receives the configuration.
"""

import copy
import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand

from ctxcli.cli.output import warnings_given
from ctxcli.cli.reading import guard_for, until_the_end
from ctxcli.core.config import Config
from ctxcli.core.declaration import MAIN_OPTIONS, alternatives
from ctxcli.core.errors import CtxError, NoInput
from ctxcli.settings import ALL, InputSettings, load_config

_OBVIOUS = re.compile(r"; x>=[01]|  \[(x>=[01]|default: no-[\w-]+)\]")  # in what typer adds to an option's help
_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def flag(name: str, help: str, *aliases: str, metavar: str | None = None, **checks: Any) -> Any:
    """An option, with the `CTX_*` variable that its name implies."""
    variable = "CTX_" + name.split("/")[0].removeprefix("--").upper().replace("-", "_")
    return typer.Option(name, *aliases, help=help, metavar=metavar, envvar=variable, show_envvar=False, **checks)


def as_typed(text: str) -> str:
    """A `parser` for text. Under a C locale its UTF-8 arrives as one surrogate for each byte, which only paths want."""
    return text.encode(errors="surrogateescape").decode(errors="surrogateescape")


def setting_flag(name: str, help: str | None = None) -> Any:
    """The option of a declared setting. A command in which it means something more gives its own `help`."""
    declared = ALL[name]
    kinds = alternatives(declared.type)
    kind, word = kinds[0], name.replace("_", "-")
    checks: dict[str, Any] = {"min": declared.least, "max": declared.most}
    if get_origin(kind) is Literal:
        checks["case_sensitive"] = False
    elif Literal["auto"] in kinds:
        checks["parser"] = _number_or_auto
    elif kind in (str, list[str]) and Path not in kinds:
        checks["parser"] = as_typed
    spellings = f"--{word}/--no-{word}" if declared.negatable else f"--{word}"
    aliases = [declared.short] if declared.short else []
    return flag(spellings, help or declared.help, *aliases, metavar=declared.metavar, **checks)


def _number_or_auto(text: str | int) -> int | str:
    if str(text).strip().lower() == "auto":
        return "auto"
    if not str(text).strip().isdecimal() or int(text) < 1:
        raise typer.BadParameter(f"{text!r} is not auto or a whole number of 1 or more.")
    return int(text)


def _flags_of(group: Any) -> Iterator[inspect.Parameter]:
    """A field is a declared setting, or is annotated with `flag()`. The class's `heading` places it in the help."""
    for field in dataclasses.fields(group):
        declared = field.metadata.get("setting")
        if declared and not declared.flag:
            continue
        if declared:
            kind, option = alternatives(field.type)[0] | None, setting_flag(field.name, declared.help)
        else:
            kind, option = get_args(field.type)
        option = copy.copy(option)
        option.rich_help_panel = option.rich_help_panel or (declared and declared.heading) or group.heading
        annotation = Annotated[kind, option]  # type: ignore[valid-type]
        yield inspect.Parameter(field.name, _KEYWORD, default=field.default, annotation=annotation)


def _file_only(group: Any) -> list[str]:
    """The group's settings that have no flag."""
    declared = {field.name: field.metadata.get("setting") for field in dataclasses.fields(group)}
    return [name for name, setting in declared.items() if setting and not setting.flag]


def _load(context: typer.Context, path: Path | None) -> None:
    """Make the file's settings the defaults, which flags and variables then override."""
    if context.resilient_parsing:
        return
    context.obj = config = load_config(path)
    context.default_map = {}
    for option in context.command.params:
        key = option.opts[0].removeprefix("--").replace("-", "_")
        if key not in config.flags or option.name is None:
            continue
        value = config.flags[key]
        if isinstance(value, dict):
            value = [f"{name}={item}" for name, item in value.items()]
        values = [str(item) for item in value] if isinstance(value, list) else [str(value)]
        if len(values) != 1 and not option.multiple:
            raise CtxError(f"{key} takes one value for this command", config.path)
        context.default_map[option.name] = values if option.multiple else values[0]
        try:
            option.process_value(context, context.default_map[option.name])
        except typer.BadParameter as error:
            raise CtxError(f"{key}: {error.message}", config.path) from error


# Flags that several commands share outside a group of settings.
Paths = Annotated[
    list[str] | None,
    typer.Argument(metavar="PATH", help="Log files or folders. None, or -, reads standard input."),
]
AsJson = Annotated[bool, flag("--json", "Print JSON.")]
AsCsv = Annotated[bool, flag("--csv", "Print CSV.")]
HtmlFile = Annotated[Path | None, flag("--html", "Also write a self-contained page of charts.", metavar="FILE")]
ModelName = Annotated[str | None, setting_flag("model")]
MemoryPlace = Annotated[str | None, setting_flag("memory")]
UserId = Annotated[str | None, setting_flag("user")]
FailOver = Annotated[int | None, setting_flag("fail_over")]
_ConfigFlag = Annotated[
    Path | None,
    flag("--config", "Settings file. Default: the nearest ctx.toml.", metavar="FILE", is_eager=True, callback=_load),
]


def command(function: Callable[..., None]) -> Callable[..., None]:
    declared = inspect.signature(function).parameters
    grouped: dict[str, list[str]] = {}
    flat = [inspect.Parameter("context", _KEYWORD, annotation=typer.Context)]
    for name, parameter in declared.items():
        if not dataclasses.is_dataclass(parameter.annotation):
            flat.append(parameter.replace(kind=_KEYWORD))
        else:
            flags = [] if parameter.annotation is Config else list(_flags_of(parameter.annotation))
            grouped[name] = [one.name for one in flags]
            flat += flags
    flat.append(inspect.Parameter("config_file", _KEYWORD, annotation=_ConfigFlag, default=None))

    @wraps(function)
    def invoke(context: typer.Context, config_file: None, **values: Any) -> None:
        warnings_given.clear()
        flags = dict(values)
        members = {name: {member: values.pop(member) for member in names} for name, names in grouped.items()}
        for name, given in members.items():
            group = declared[name].annotation
            given |= {key: value for key, value in context.obj.flags.items() if key in _file_only(group)}
            values[name] = context.obj if group is Config else group(**given)
        try:
            reading = next((group for group in values.values() if isinstance(group, InputSettings)), None)
            with until_the_end, guard_for(flags, reading, context.obj).running():
                _set_zone_and_currency(flags, context.obj)
                function(**values)
        except NoInput:
            typer.echo(context.get_help(), err=True)
            raise typer.Exit(2) from None
        except BrokenPipeError:
            raise ClosedPipe from None

    invoke.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return invoke


def _set_zone_and_currency(flags: dict[str, Any], config: Config) -> None:
    from ctxcli.core.currency import showing
    from ctxcli.core.zones import in_zones

    until_the_end.enter_context(showing(flags.get("currency"), config))
    until_the_end.enter_context(in_zones(flags.get("timezone"), flags.get("log_timezone")))


class GroupedHelp(TyperCommand):
    """Lists options under their headings, the main ones first. Typer does so only with rich, which imports slowly."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], MAIN_OPTIONS: []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else MAIN_OPTIONS
                heading = "General" if parameter.is_eager else getattr(parameter, "rich_help_panel", None) or usual
                sections.setdefault(heading, []).append((record[0], _OBVIOUS.sub("", record[1])))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


class ClosedPipe(Exception):
    """The reader went away. Typer would turn a plain `BrokenPipeError` into exit status 1."""
