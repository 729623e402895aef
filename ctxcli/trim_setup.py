"""Turns checked settings into what a trim runs with, for the commands and for Python alike."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctxcli.core.config import Config
from ctxcli.core.declaration import refuse_unknown
from ctxcli.core.errors import CtxError, Warn, log_warning, unknown_name
from ctxcli.core.files import read_text
from ctxcli.core.jsonio import loads
from ctxcli.core.transcript import Envelope, Transcript
from ctxcli.engine.agent.tools import tool_table
from ctxcli.engine.request import OutputOptions, RequestWriter, TrimResult
from ctxcli.engine.settings import Passage, Settings
from ctxcli.engine.stages.relevance import Importance, Relevance
from ctxcli.engine.stages.summary import Facts
from ctxcli.engine.strategies import find_strategy
from ctxcli.formats.envelopes import read_tools
from ctxcli.formats.objects import plain_tools, prompt_texts
from ctxcli.formats.timestamps import read_timestamp
from ctxcli.pricing import Catalog
from ctxcli.settings import (
    LlmSettings,
    MemorySettings,
    ModelSettings,
    OutputSettings,
    ShapingSettings,
    StrategySettings,
    load_config,
)

if TYPE_CHECKING:
    from ctxcli.llm import Client, ModelLabeller, ModelSummarizer
    from ctxcli.memory import Store
    from ctxcli.memory.remembering import Remembering
    from ctxcli.replaying.plan import Plan

_LONGEST_TIMEOUT = 86_400
PER_CALL = ("model", "system", "tools", "max_tokens", "user", "pin", "docs", "query", "instruction")


@dataclass(frozen=True)
class TrimSetup:
    """All that a trim needs besides the conversation. It can be sent to a worker process."""

    catalog: Catalog
    model: str | None
    options: Settings
    printing: OutputOptions
    memory: MemorySettings
    store: "Store | None"
    apart: Envelope | None = None  # the system prompt and the tools that one call sends beside its messages

    @classmethod
    def of(
        cls,
        chosen: StrategySettings,
        output: OutputSettings,
        shaping: ShapingSettings,
        llm: LlmSettings,
        memory: MemorySettings,
        models: ModelSettings,
        config: Config,
        warn: Warn,
    ) -> "TrimSetup":
        options = trim_options(shaping, config, chosen, llm, memory, warn)
        for warning in unused_flags([options], remembers=bool(memory.memory)):
            warn(warning)
        shape = "array" if output.output == "jsonl" else output.output
        printing = OutputOptions(shape, output.keep_metadata, output.clamp_output)
        return cls(Catalog.of(models, config), chosen.model, options, printing, memory, open_memory(memory))

    @property
    def remembering(self) -> "Remembering | None":
        if self.store is None or not (user := self.memory.user_id or "").strip():
            return None
        from ctxcli.memory.remembering import Remembering

        return Remembering(self.store, user, self.memory.memory_tokens)

    def for_call(self, **keywords: Any) -> "TrimSetup":
        """A copy in which the keywords, any of `PER_CALL`, replace the settings of the same name."""
        for name in keywords:
            if name not in PER_CALL:
                raise unknown_name("option of a single call", name, PER_CALL)
        given = {name: value for name, value in keywords.items() if value is not None}
        if not given:
            return self
        memory, settings = self.memory, self.options
        if "user" in given:
            memory = replace(memory, user=given.pop("user"))
            services = {name: getattr(settings, name) for name in ("summarizer", "labeller")}
            settings = replace(settings, **{name: s.for_user(memory.user_id) for name, s in services.items() if s})
        budget, model = given.pop("max_tokens", settings.max_tokens), given.pop("model", self.model)
        chosen = StrategySettings(max_tokens=budget, model=model)
        tools, hosted = read_tools(plain_tools(given.pop("tools", ())))
        apart = Envelope(system=prompt_texts(given.pop("system", "")), tools=tools, hosted_tools=hosted)
        shaping = ShapingSettings(**given)
        changes = {name: getattr(shaping, name) for name in given}
        additions = _additions(shaping, Config())
        changes |= {field: additions[field] for name, field in _ADDITIONS.items() if name in given}
        stable = settings.stable or chosen.max_tokens == "auto"
        options = replace(settings, max_tokens=chosen.max_tokens, stable=stable, **changes)
        return replace(self, model=chosen.model, memory=memory, options=options, apart=apart)

    def as_sent(self, transcript: Transcript) -> Transcript:
        """The transcript, with the call's own system prompt and tools in its envelope."""
        if (apart := self.apart) is None:
            return transcript
        own = transcript.envelope
        tools, hosted = own.tools + apart.tools, own.hosted_tools + apart.hosted_tools
        return replace(transcript, envelope=replace(own, system=apart.system, tools=tools, hosted_tools=hosted))

    def trim(self, transcript: Transcript) -> TrimResult:
        """Raises `CtxError` with status 1 if what must stay is too large."""
        writer = RequestWriter(transcript, self.catalog.model_for(transcript, self.model), self.options, self.printing)
        return writer.trim(transcript, self.options, self.remembering)


def trim_setup(config: str | Path | None = None, **keywords: Any) -> TrimSetup:
    """From Python keywords, over the settings in `ctx.toml`. Warnings go to the `ctxcli` logger."""
    groups = (StrategySettings, OutputSettings, ShapingSettings, LlmSettings, MemorySettings, ModelSettings)
    refuse_unknown(keywords, *groups)
    file = load_config(config)
    arguments: list[Any] = [*(group.of(keywords, file) for group in groups), file, log_warning]
    return TrimSetup.of(*arguments)


def trim_options(
    shaping: ShapingSettings,
    config: Config,
    chosen: StrategySettings | None = None,
    llm: LlmSettings | None = None,
    memory: MemorySettings | None = None,
    warn: Warn = log_warning,
) -> Settings:
    """What the session is given. `memory` and `warn` are for the models that `llm` names."""
    chosen, llm, memory = chosen or StrategySettings(), llm or LlmSettings(), memory or MemorySettings()
    return Settings(
        **vars(shaping) | _additions(shaping, config),
        strategy=find_strategy(chosen.strategy, config),
        max_tokens=chosen.max_tokens,
        stable=chosen.stable or chosen.max_tokens == "auto",
        moment=_moment(shaping.now),
        anchors=_anchors(shaping.anchor or (), config),
        intents=_intents(config),
        tools=tool_table(config.tools, config.path),
        summarizer=_summarizer(llm, config, warn, memory),
        labeller=_labeller(llm, config, warn, memory),
    )


def open_memory(memory: MemorySettings, read_only: bool = False) -> "Store | None":
    """The store, if one is named."""
    if not memory.memory:
        return None
    from ctxcli.memory import open_store

    days = (memory.summary_days, memory.fact_days)
    return open_store(memory.memory, *days, read_only, memory.redact or (), memory.memory_optional)


def model_client(model: str, llm: LlmSettings, memory: MemorySettings, config: Config, warn: Warn) -> "Client":
    """A client of this model. What it caches is redacted as `memory` says, and erased when its user is forgotten."""
    from ctxcli.llm import connect
    from ctxcli.redaction import checked_patterns

    if not 0 < llm.timeout <= _LONGEST_TIMEOUT:
        raise CtxError(f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT:,} seconds")
    access: dict[str, Any] = {"strict": llm.strict, "timeout": llm.timeout, "api_key": llm.api_key}
    redact = checked_patterns(memory.redact)
    return connect(model, llm.base_url, config=config, user=memory.user_id, warn=warn, redact=redact, **access)


def with_store_and_summary_model(
    plan: "Plan", memory: MemorySettings, llm: LlmSettings, config: Config, warn: Warn
) -> "Plan":
    """A replay's plan, with the user's memory as it stands, and with the prices of the model that summarises."""
    if memory.user_id is not None and (store := open_memory(memory, read_only=True)):
        options = replace(plan.options, memory=store.load(memory.user_id), memory_tokens=memory.memory_tokens)
        plan = replace(plan, options=options, user=memory.user_id)
        warn("memory is read as it stands now; if these logs fed it, retention is overstated")
    if not (name := llm.summarizer):
        return plan
    # --input-price and --output-price are the chat model's, so they count only where that one summarises.
    model = (plan.catalog if name == plan.model else Catalog(config)).model(name)
    if not model.periods:
        warn(f"the price of {name} is unknown, and so is the cost of rows that call it. Define it in ctx.toml.")
    return replace(plan, summary_model=model)


_ADDITIONS = {"pin": "pins", "instruction": "instruction", "docs": "passages"}  # each setting's field in the options


def _additions(shaping: ShapingSettings, config: Config) -> dict[str, Any]:
    return {
        "pins": _pins(shaping.pin or (), config),
        "instruction": None if shaping.instruction is None else _whole(shaping.instruction).strip(),
        "passages": None if shaping.docs is None else tuple(read_passages(shaping.docs)),
    }


def _summarizer(llm: LlmSettings, config: Config, warn: Warn, memory: MemorySettings) -> "ModelSummarizer | None":
    if not llm.summarizer:
        if llm.summary_prompt:
            raise CtxError("--summary-prompt needs a model to read it", hint="Pass --summarizer MODEL.")
        return None
    from ctxcli.llm import ModelSummarizer

    client = model_client(llm.summarizer, llm, memory, config, warn)
    if llm.summary_prompt is None:
        return ModelSummarizer(client)
    if not (task := "\n".join(read_text(llm.summary_prompt).strip().splitlines())):
        raise CtxError("the prompt is empty", str(llm.summary_prompt))
    return ModelSummarizer(client, task)


def _labeller(llm: LlmSettings, config: Config, warn: Warn, memory: MemorySettings) -> "ModelLabeller | None":
    if not llm.intent_model:
        return None
    if not config.intents:
        raise CtxError("--intent-model has no intents to choose from", hint="Add an [intents] table to ctx.toml.")
    from ctxcli.llm import ModelLabeller

    return ModelLabeller(model_client(llm.intent_model, llm, memory, config, warn))


def unused_flags(trims: Sequence[Settings], remembers: bool = False) -> list[str]:
    """A warning for each flag that none of these trims has a stage to act on. They share their flags."""
    if not trims:
        return []
    settings, names = trims[0], list(dict.fromkeys(trim.strategy.name for trim in trims))
    subject = f"the {names[0]} strategy" if len(names) == 1 else "each of these strategies"
    writers = {trim.pipeline.writer.name for trim in trims if trim.pipeline.writer}
    stages = [(stage, trim.stable) for trim in trims for stage in trim.pipeline.stages]
    weighs_anchors = any(isinstance(stage, Importance) or (stage.recalls and stable) for stage, stable in stages)
    warnings = []
    if settings.summarizer and not writers - {Facts.name}:
        warnings.append(f"{subject} writes no summary, so --summarizer is not used")
    if settings.anchors and not (writers or weighs_anchors or remembers or trims[0].memory):
        warnings.append(f"{subject} writes no note, so --anchor is not used")
    if settings.labeller and not any(isinstance(stage, Relevance) and not stable for stage, stable in stages):
        warnings.append("--intent-model is not used: only the relevance stage reads intents, and not with --stable")
    return warnings


def _whole(text: str) -> str:
    """Arguments that are not valid in the locale arrive as lone surrogates, which a tokenizer refuses."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def _moment(now: str | float | datetime | None) -> float | None:
    try:
        return None if now is None else read_timestamp(now.isoformat() if isinstance(now, datetime) else now)
    except ValueError as error:
        raise CtxError(f"--now {now!r} {error}", hint="Write it as 2026-03-01T09:30:00Z.") from error


def _refusal(name: str, value: str, problem: str, config: Config, hint: str = "") -> CtxError:
    """Names the file where that is where the value came from."""
    configured = config.flags.get(name)
    if value in (configured if isinstance(configured, list) else [configured]):
        return CtxError(f"{name} {value!r} {problem}", config.path)
    return CtxError(f"--{name} {value!r} {problem}", hint=hint)


def _anchors(patterns: Sequence[str], config: Config) -> tuple[str, ...]:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except (re.error, OverflowError) as error:
            raise _refusal("anchor", pattern, f"is not a regular expression: {error}", config) from error
    return tuple(patterns)


def _pins(given: Mapping[str, Any] | Sequence[str], config: Config) -> tuple[tuple[str, str], ...]:
    if isinstance(given, Mapping):
        return tuple((str(key), str(value)) for key, value in given.items())
    pins = {}
    for pin in given:
        key, found, value = _whole(pin).partition("=")
        if not (found and key.strip()):
            raise _refusal("pin", pin, "is not KEY=VALUE", config, "For example: --pin order=XG20240987")
        pins[key.strip()] = value.strip()
    return tuple(pins.items())


def _intents(config: Config) -> dict[str, tuple[str, ...]]:
    intents = {}
    for name, given in config.intents.items():
        keywords = [given] if isinstance(given, str) else given
        if not isinstance(keywords, list) or not all(isinstance(keyword, str) for keyword in keywords):
            hint = f'For example: {name} = ["refund", "退款"]'
            raise CtxError(f"intent {name} must be a list of keywords", config.path, hint)
        intents[name] = tuple(keywords)
    return intents


def read_passages(docs: Path | Sequence[Mapping[str, Any]]) -> list[Passage]:
    """From a JSON or JSONL file, or from dicts."""
    if not isinstance(docs, Path):
        return [_passage(entry, f"passage {number}") for number, entry in enumerate(docs, 1)]
    text = read_text(docs)
    lines = [text] if text.lstrip().startswith("[") else text.split("\n")
    passages = []
    for number, line in enumerate(lines, 1):
        try:
            value = loads(line) if line.strip() else []
        except ValueError as error:
            raise CtxError(f"it is not valid JSON: {getattr(error, 'msg', error)}", f"{docs}:{number}") from error
        passages += [_passage(entry, f"{docs}:{number}") for entry in (value if isinstance(value, list) else [value])]
    return passages


def _passage(entry: object, place: str) -> Passage:
    given = {str(key).lower(): value for key, value in entry.items()} if isinstance(entry, Mapping) else {}
    text, score, source, topic = (given.get(key) for key in ("text", "score", "source", "topic"))
    if not isinstance(text, str):
        raise CtxError('a passage needs a "text"', place, 'Write {"text": "...", "score": 0.8, "source": "faq.md"}.')
    try:
        number = None if score in (None, "") else float(score)
    except (TypeError, ValueError, OverflowError) as error:
        raise CtxError(f"the score {score!r} is not a number", place) from error
    return Passage(text, number, None if source is None else str(source), None if topic is None else str(topic))
