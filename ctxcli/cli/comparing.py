"""What `replay` and `tune` share: the flags that say what to compare, progress and warnings."""

import dataclasses
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from ctxcli.cli.command import ModelName, flag, setting_flag
from ctxcli.cli.output import tell, warn
from ctxcli.core.config import Config
from ctxcli.settings import BillingSettings

if TYPE_CHECKING:
    from ctxcli.engine.settings import Settings
    from ctxcli.input.batch import Progress
    from ctxcli.pricing import Catalog
    from ctxcli.replaying.plan import Plan
    from ctxcli.replaying.result import Replay


@dataclass(frozen=True)
class CompareFlags:
    heading = "What to compare"
    strategy: Annotated[list[str] | None, setting_flag("strategy", "A strategy to try. Repeatable. Default: all.")] = (
        None
    )
    max_tokens: Annotated[
        list[Any] | None, setting_flag("max_tokens", "A budget to try, or auto. Repeatable. Default: chosen.")
    ] = None
    stable: Annotated[bool | None, setting_flag("stable", "Try only stable, or only per-turn. Default: both.")] = None
    model: ModelName = None
    cache: Annotated[str | None, setting_flag("cache")] = None
    recount: Annotated[bool, setting_flag("recount")] = False
    exact: Annotated[bool, flag("--exact", "Trim every turn of every row, and estimate none.")] = False
    expect: Annotated[
        Path | None, flag("--expect", "Text that must be present at a turn, as JSONL or CSV.", metavar="FILE")
    ] = None

    def plan(self, options: "Settings", catalog: "Catalog", config: Config) -> "Plan":
        from ctxcli.replaying.expectations import read_expectations
        from ctxcli.replaying.plan import Plan, strategies_named

        if (name := config.flags.get("strategy")) and self.strategy == [name]:
            tell(f"trying only {name}, the strategy in {config.path}; --strategy all tries the rest")
        return Plan(
            options,
            strategies_named(self.strategy or (), config),
            tuple(dict.fromkeys(self.max_tokens or ())),
            (False, True) if self.stable is None else (self.stable,),
            catalog,
            self.model,
            BillingSettings(self.cache or "auto").cache_mode,
            expectations=read_expectations(self.expect) if self.expect else (),
            named=bool(self.strategy),
            recount=self.recount,
            exact=self.exact,
        )


def given(*groups: Any) -> dict[str, Any]:
    """The flags of these groups that are not at their defaults. A variable stands for a URL with a secret."""
    from ctxcli.replaying.result import PLACEHOLDERS

    values = {
        f.name: getattr(g, f.name) for g in groups for f in dataclasses.fields(g) if getattr(g, f.name) != f.default
    }
    hidden = {name: word for name, word in PLACEHOLDERS.items() if re.search("://.*[@?]", values.get(name, ""))}
    return {name: value for name, value in values.items() if value != []} | hidden


def as_words(values: dict[str, Any]) -> tuple[str, ...]:
    words = []
    for name, value in values.items():
        option = f"--{name.replace('_', '-')}"
        for one in value if isinstance(value, list) else [value]:
            words += [] if one is None else [option] if one is True else [option, str(one)]
    return tuple(words)


def tell_warnings(result: "Replay") -> None:
    from ctxcli.report.figures import counted

    for warning in result.basis.warnings:
        warn(warning)
    for warning, times in result.warnings.items():
        warn(f"{warning} (at some turns of {counted(times, 'conversation')})")
    if result.unanswered:
        warn(f"left out {counted(result.unanswered, 'conversation')} with no assistant reply, and so no turn to replay")


@contextmanager
def watch(task: str) -> Iterator["Progress | None"]:
    """A progress bar, on a terminal only."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    from ctxcli.report.terminal import console

    columns = (task, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console(stderr=True), transient=True, redirect_stdout=False) as bar:
        line = bar.add_task(task, total=None)
        yield lambda done, total: bar.update(line, completed=done, total=total)
