"""Everything that decides a trim, apart from the conversation and the model."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from ctxcli.engine.services import Memory
from ctxcli.engine.stage import Addition, Stage, Writer
from ctxcli.engine.stages.docs import Docs
from ctxcli.engine.stages.memory import UserMemory
from ctxcli.engine.stages.pin import Pin
from ctxcli.engine.stages.summary import Summary
from ctxcli.engine.stages.task import KeepTask
from ctxcli.engine.stages.window import Window
from ctxcli.engine.strategies import PRESETS, Strategy
from ctxcli.engine.view import Additions, Passage, Settings


@dataclass(frozen=True)
class TrimOptions:
    strategy: Strategy = PRESETS["auto"]
    max_tokens: int | None = None
    reserve_output: int | None = None
    margin: int | None = None
    max_messages: int | None = None
    keep_turns: int | None = None
    summary_tokens: int | None = None
    settings: Settings = field(default_factory=Settings)
    pins: tuple[tuple[str, str], ...] = ()
    instruction: str | None = None
    passages: tuple[Passage, ...] = ()
    docs_tokens: int | None = None
    memory: Memory | None = None
    memory_tokens: int | None = None
    alternate: bool = False

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        """The strategy's stages, with the user's flags laid over their options."""
        stages = [self._overridden(stage) for stage in self.strategy.stages]
        if not any(isinstance(stage, Window) for stage in stages):
            turns = None if any(isinstance(stage, Summary) for stage in stages) else self.keep_turns
            if self.max_messages is not None or turns is not None:
                stages.insert(0, Window(self.max_messages, turns))
        return tuple(stages)

    @cached_property
    def cutters(self) -> tuple[Stage, ...]:
        """The stages that a cut runs."""
        return tuple(stage for stage in self.stages if not isinstance(stage, Addition))

    @cached_property
    def additions(self) -> tuple[Addition, ...]:
        """The stages that add to a request. They join every strategy, which may name one to set its options."""
        named = {type(stage): stage for stage in reversed(self.stages) if isinstance(stage, Addition)}
        pin, docs, memory = (named.pop(type(stage), stage) for stage in (Pin(), Docs(), UserMemory()))
        if isinstance(docs, Docs) and self.docs_tokens is not None:
            docs = replace(docs, max_tokens=self.docs_tokens)
        return (pin, docs, memory, *named.values())

    @cached_property
    def preparers(self) -> tuple[Stage, ...]:
        """Every stage that has a say before a cut. The first to hold an item has the first claim on the room."""
        return (KeepTask(), *self.cutters, *self.additions)

    @cached_property
    def stage_settings(self) -> Settings:
        given = Additions(self.pins, self.instruction, self.passages, self.memory, self.memory_tokens)
        return replace(self.settings, additions=given)

    @cached_property
    def writer(self) -> Writer | None:
        """A request has one summary. Every other writer's note includes the facts, so `facts` gives way to them."""
        writers = [stage for stage in self.stages if isinstance(stage, Writer)]
        return max(reversed(writers), key=lambda writer: writer.name != "facts", default=None)

    @cached_property
    def limits(self) -> tuple[Stage, ...]:
        """The stages that act even on a conversation that fits."""
        if self.max_tokens is None and self.strategy.name != "auto":
            return self.cutters
        limits: list[Stage] = []
        turns = self.keep_turns
        if turns is not None and not self.settings.stable:
            limits += [stage for stage in self.stages if isinstance(stage, Summary)]
        if self.max_messages is not None or (turns is not None and not limits):
            limits.insert(0, Window(self.max_messages, None if limits else turns))
        return tuple(limits)

    @property
    def adds(self) -> bool:
        return bool(self.pins or self.instruction or self.passages or self.memory)

    def _overridden(self, stage: Stage) -> Stage:
        flags = {"keep_turns": self.keep_turns, "max_messages": self.max_messages, "note_tokens": self.summary_tokens}
        changes = {name: value for name, value in flags.items() if value is not None and hasattr(stage, name)}
        if isinstance(stage, Window) and self.keep_turns is not None:
            return replace(stage, max_messages=self.max_messages, keep_turns=self.keep_turns)
        return replace(stage, **changes)
