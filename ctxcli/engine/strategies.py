"""Turns what the user named into stages: a preset, a chain, or a strategy from `ctx.toml`."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_type_hints

from ctxcli.core.config import Config
from ctxcli.core.declaration import checked
from ctxcli.core.errors import CtxError, Warn, unknown_name
from ctxcli.engine.pipeline import Pipeline
from ctxcli.engine.settings import Settings
from ctxcli.engine.stage import Stage, import_stage, installed, is_import_path, stage_class
from ctxcli.engine.stages.agent import Agent, KeepTask
from ctxcli.engine.stages.balance import Balance
from ctxcli.engine.stages.docs import Docs
from ctxcli.engine.stages.fixed import Order, Pin, Tokens
from ctxcli.engine.stages.relevance import Importance, Relevance
from ctxcli.engine.stages.roles import Roles
from ctxcli.engine.stages.shortening import Clip, Mask, MergeRuns
from ctxcli.engine.stages.summary import Facts, Summary, Tiered
from ctxcli.engine.stages.window import Window

STAGES: dict[str, type[Stage]] = {
    stage.name: stage
    for stage in (
        *(Order, MergeRuns, Window, Tokens, Agent, Mask, Clip, Roles, Importance, Relevance),
        *(Facts, Summary, Tiered, Balance, Docs, Pin),
    )
}


@dataclass(frozen=True)
class Strategy:
    name: str
    stages: tuple[Stage, ...]
    use: str = ""  # when to choose it

    def pipeline(self, settings: Settings) -> Pipeline:
        """The stages to run, with the user's flags laid over their options."""
        stages = [_with_flags(stage, settings) for stage in self.stages]
        summaries = [stage for stage in stages if isinstance(stage, Summary)]
        turns = None if summaries else settings.keep_turns
        if not any(isinstance(stage, Window) for stage in stages) and (settings.max_messages, turns) != (None, None):
            stages.insert(0, Window(settings.max_messages, turns))
        cutters = tuple(stage for stage in stages if not isinstance(stage, Docs | Order | Pin))
        docs = next((stage for stage in stages if isinstance(stage, Docs)), Docs())
        if settings.docs_tokens is not None:
            docs = dataclasses.replace(docs, max_tokens=settings.docs_tokens)
        has_own_limits = settings.max_tokens is None and self.name != "auto"
        # A request has one summary. Every other writer's note includes the facts, so `facts` gives way to them.
        writers = [stage for stage in reversed(stages) if type(stage).note is not Stage.note]
        return Pipeline(
            stages=cutters,
            preparers=(KeepTask(), *cutters, docs),
            limits=cutters if has_own_limits else _flagged_limits(summaries, settings),
            writer=max(writers, key=lambda writer: not isinstance(writer, Facts), default=None),
            docs=docs,
            orders=Order() in stages,
        )


def _with_flags(stage: Stage, settings: Settings) -> Stage:
    turns, messages = settings.keep_turns, settings.max_messages
    if isinstance(stage, Window) and turns is not None:
        return Window(messages, turns)
    flags = {"keep_turns": turns, "max_messages": messages, "note_tokens": settings.summary_tokens}
    return dataclasses.replace(stage, **{k: v for k, v in flags.items() if v is not None and hasattr(stage, k)})


def _flagged_limits(summaries: Sequence[Stage], settings: Settings) -> tuple[Stage, ...]:
    """The stages that apply --max-messages and --keep-turns."""
    if settings.keep_turns is None or settings.stable:
        summaries = ()
    turns = None if summaries else settings.keep_turns
    is_limited = (settings.max_messages, turns) != (None, None)
    return (Window(settings.max_messages, turns), *summaries) if is_limited else tuple(summaries)


_AUTO = (MergeRuns(), Agent(), Mask(values=0, as_needed=True), Clip(as_needed=True), Balance())
PRESETS = {
    name: Strategy(name, (Order(), *stages), use)
    for name, stages, use in (
        ("auto", _AUTO, "The default. Any conversation, when you have not measured a better one."),
        ("window", (Window(),), "Short tasks where only the last few exchanges matter."),
        ("tokens", (Tokens(),), "The plainest cut: the newest messages that fit, and no notes."),
        ("mask", (Mask(),), "Agents whose tool results are large and soon stale."),
        ("roles", (Roles(),), "Long answers to short questions, where the user's words matter most."),
        ("importance", (Importance(),), "Chats with rules and decisions among much small talk, kept as messages."),
        ("relevance", (Relevance(),), "Long chats that return to earlier topics, kept as messages."),
        ("summary", (Summary(),), "Support chats: the last turns whole, the rest in a note of bounded size."),
        ("tiered", (Tiered(),), "Chats that span hours or days, and have timestamps."),
    )
}


def find_strategy(wanted: Any, config: Config) -> Strategy:
    """`wanted` is a name, a chain of names, a stage, a stage's table, or a list of these to run in order."""
    parts: list[Any] = []
    for part in wanted if isinstance(wanted, list | tuple) else [wanted]:
        is_chain = isinstance(part, str) and part.strip().lower() not in map(str.lower, config.strategies)
        parts += _chained(part) if is_chain else [part]
    if not parts:
        raise CtxError("strategy must be a name or a stage, not an empty list")
    found = [_defined(part, config) for part in parts]
    if len(found) == 1 and found[0]:
        return found[0]
    names: list[str] = []
    stages: list[Stage] = [Order()]
    for part, strategy in zip(parts, found, strict=True):
        stages += strategy.stages if strategy else [_lone_stage(part, config)]
        names.append(strategy.name.lower() if strategy else _label(part, stages[-1]))
    return Strategy("+".join(names), tuple(dict.fromkeys(stages)))


def _defined(name: object, config: Config) -> Strategy | None:
    """The strategy of this name in `ctx.toml`, else the preset."""
    wanted = name.strip().lower() if isinstance(name, str) else ""
    own = {key.lower(): key for key in config.strategies}
    return _from_config(own[wanted], config) if wanted in own else PRESETS.get(wanted)


def _lone_stage(part: object, config: Config) -> Stage:
    if isinstance(part, str):
        # A flag and the file's default look alike by now, so whatever the file mentions counts as the file's.
        if is_import_path(part) and part in str(config.flags.get("strategy")):
            _allow_import(config, config.path)
        return _stage(part, "", [*PRESETS, *config.strategies])
    if isinstance(part, Mapping):
        return _stage(part, "")
    if isinstance(part, type):
        raise CtxError("strategy must be a name or a stage, not a class", hint=f"Pass {part.__name__}().")
    if not isinstance(part, Stage):
        raise CtxError(f"strategy must be a name or a stage, not {type(part).__name__}")
    options = {field.name: getattr(part, field.name) for field in dataclasses.fields(part) if field.init}
    return _with_options(stage_class(type(part), type(part).__name__), options, "")


def _label(part: object, stage: Stage) -> str:
    """Two objects of one class differ by their options."""
    if isinstance(part, str):
        return part if is_import_path(part) else part.lower()
    options = ", ".join(f"{key}={value!r}" for key, value in stage_entry(stage).items() if key != "name")
    return f"{stage.name}({options})" if options else stage.name


def _allow_import(config: Config, place: str) -> None:
    if not config.named:
        hint = "Pass it with --strategy, name the file with --config, or install the stage as a plug-in."
        raise CtxError("a project's ctx.toml cannot name code to import", place, hint)


def _chained(name: str) -> list[str]:
    return [part.strip() for part in name.replace(",", "+").split("+")]


def _from_config(name: str, config: Config) -> Strategy:
    place = f"{config.path} [strategies.{name}]".strip()
    table = config.strategies[name]
    for key in table if isinstance(table, dict) else ():
        if key != "stages":
            raise unknown_name("key", key, ["stages"], place)
    if not isinstance(table, dict) or not isinstance(table.get("stages"), list):
        raise CtxError("it needs a list of stages", place, 'For example: stages = ["mask", "summary"]')
    if any(is_import_path(str(_table(entry).get("name"))) for entry in table["stages"]):
        _allow_import(config, place)
    return Strategy(name, tuple(_stage(entry, place) for entry in table["stages"]), f"Defined in {config.path}.")


def _table(entry: object) -> dict[str, Any]:
    given = entry if isinstance(entry, Mapping) else {"name": entry}
    return {str(key).lower().replace("-", "_"): value for key, value in given.items()}


def _stage(entry: object, place: str, strategies: Sequence[str] = ()) -> Stage:
    """From a name, or a table of a name and options. A mistyped name may have meant one of `strategies`."""
    options = _table(entry)
    name = options.pop("name", None)
    if not isinstance(name, str):
        raise CtxError(f"{entry!r} is not a stage", place, 'Write a name, or { name = "mask", keep = 2 }.')
    if len(parts := _chained(name)) > 1:
        listed = ", ".join(f'"{part}"' for part in parts)
        raise CtxError(f"{name!r} is several stages", place, f"List each by itself: stages = [{listed}]")
    if name.lower() in STAGES:
        return _with_options(STAGES[name.lower()], options, place)
    if path := name if is_import_path(name) else installed().get(name.lower()):
        return _with_options(import_stage(path), options, place)
    kind = "strategy or stage" if strategies else "stage"
    raise unknown_name(kind, name.lower(), {*strategies, *STAGES, *installed()}, place)


def _with_options(stage: type[Stage], options: Mapping[str, Any], place: str) -> Stage:
    """Values are checked against their declarations, and lists become tuples, so that stages can be compared."""
    fields = {field.name: field for field in dataclasses.fields(stage)}
    values = {}
    try:
        for key, value in options.items():
            if key not in fields:
                raise unknown_name(f"{stage.name} option", key, fields, place)
            if declared := fields[key].metadata:
                where = f"{place} {stage.name}".strip()
                value = checked(key, value, get_type_hints(stage)[key], declared["least"], declared["most"], where)
            values[key] = tuple(value) if isinstance(value, list) else value
        made = stage(**values)
        hash(made)
    except (TypeError, ValueError, NameError) as error:
        raise CtxError(f"cannot make the stage {stage.name}: {error}", place) from error
    return made


def all_stages(warn: Warn) -> dict[str, type[Stage]]:
    """The built-in stages and the installed ones, by name."""
    stages = dict(STAGES)
    for name, path in installed().items():
        if name in STAGES or name in PRESETS:
            warn(f"the stage {path} is not used, as the name {name} is built in")
            continue
        try:
            stages[name] = import_stage(path)
        except CtxError as error:
            warn(str(error))
    return stages


def stage_entry(stage: Stage) -> dict[str, Any]:
    """The stage as `ctx.toml` would hold it: the name that finds it, and the options that differ from the defaults."""
    kind = type(stage)
    path = f"{kind.__module__}:{kind.__qualname__}"
    if stage.name in STAGES:
        by_name = STAGES[stage.name] is kind
    else:
        by_name = stage.name in installed() and import_stage(installed()[stage.name]) is kind
    entry: dict[str, Any] = {"name": stage.name if by_name else path}
    for field in dataclasses.fields(stage):
        if (value := getattr(stage, field.name)) != field.default:
            entry[field.name] = list(value) if isinstance(value, tuple) else value
    return entry
