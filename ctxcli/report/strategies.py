"""`ctx strategies`: the presets, the user's own strategies, and the stages with their options."""

import dataclasses
import inspect
import json
from collections.abc import Mapping, Sequence
from typing import Any

from ctxcli.engine.stage import Stage
from ctxcli.engine.strategies import Strategy, stage_entry
from ctxcli.report.figures import printable
from ctxcli.report.terminal import console, table


def as_json(strategies: Sequence[Strategy], known: Mapping[str, type[Stage]]) -> dict[str, Any]:
    return {
        "strategies": [
            {"name": strategy.name, "stages": [stage_entry(stage) for stage in strategy.stages], "use": strategy.use}
            for strategy in strategies
        ],
        "stages": [{"name": name, "does": _does(stage), "options": _options(stage)} for name, stage in known.items()],
    }


def show(strategies: Sequence[Strategy], known: Mapping[str, type[Stage]]) -> None:
    presets = table("strategy", "stages", "when to use it")
    for strategy in strategies:
        chain = " + ".join(stage.name for stage in strategy.stages)
        presets.add_row(printable(strategy.name), chain, printable(strategy.use))
    stages = table("stage", "what it does, and its options")
    for name, stage in known.items():
        options = [_option_line(**option) for option in _options(stage)]
        stages.add_row(name, "\n".join([_does(stage), *options]))
    out = console()
    out.print(presets, "", stages, "", sep="\n")
    out.print("Chain stages with +, as in --strategy mask+summary, or set their options in ctx.toml:\n")
    out.print('  [strategies.support]\n  stages = ["merge", { name = "mask", keep = 2 }, "summary"]')


def _option_line(name: str, default: object, help: str) -> str:
    value = "" if default is None else f" = {json.dumps(default, ensure_ascii=False, default=str)}"
    return f"  {name}{value}: {help}"


def _does(stage: type[Stage]) -> str:
    return " ".join((inspect.getdoc(stage) or "").split("\n\n")[0].split())


def _options(stage: type[Stage]) -> list[dict[str, Any]]:
    fields = dataclasses.fields(stage)
    return [{"name": f.name, "default": f.default, "help": f.metadata["help"]} for f in fields if "help" in f.metadata]
