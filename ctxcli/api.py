"""The commands as Python functions, on plain message dicts.

They read `ctx.toml` as the commands do, so the strategy that was replayed is the one that ships. Warnings go to the
`ctxcli` logger. Imports wait until a function is called, which keeps the command line quick to start.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ctxcli.core.errors import errors_name_keywords, log_warning
from ctxcli.trimmer import Trimmer

if TYPE_CHECKING:
    from ctxcli.core.transcript import Transcript
    from ctxcli.engine.stage import Stage

    Strategy = str | Stage | Sequence[str | Stage | Mapping[str, Any]]  # a list is a chain

Messages = Sequence[Any] | Mapping[str, Any]  # messages, or a request body that holds them
Cache = Literal["auto", "on", "off"]


@errors_name_keywords()
def count(
    messages: Messages,
    *,
    model: str | None = None,
    cache: Cache | None = None,
    recount: bool = False,
    config: str | Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """What `ctx count --json` prints. `options` are the flags that define a model, such as `window`."""
    from ctxcli.core.currency import showing, with_amounts
    from ctxcli.core.declaration import refuse_unknown
    from ctxcli.counting.billing import Billing
    from ctxcli.counting.conversation import full_count
    from ctxcli.pricing import Catalog
    from ctxcli.pricing.catalog import models_in
    from ctxcli.settings import BillingSettings, ModelSettings, StrategySettings, load_config

    refuse_unknown(options, ModelSettings)
    file = load_config(config)
    models, transcript = ModelSettings.of(options, file), _read(messages)
    billing = BillingSettings.of({"cache": cache, "recount": recount}, file)
    model = StrategySettings.value("model", model, file)
    catalog = Catalog.of(models, file).among([model] if model else models_in(transcript))
    counted = full_count(Billing(transcript, catalog, model, billing.cache_mode, billing.recount))
    _log(counted.warnings)
    with showing(models.currency, file):
        return dict(with_amounts(counted.to_json()))


def trim(
    messages: Messages,
    *,
    strategy: "Strategy | None" = None,
    max_tokens: int | None = None,
    model: str | None = None,
    stable: bool | None = None,
    config: str | Path | None = None,
    **options: Any,
) -> Any:
    """What `ctx trim` prints: a list for a list of messages, a request body for a request body.

    `options` are the other flags, such as `keep_turns=4` or `pin={"order": "XG20240987"}`. The input is not modified.
    Raises `CtxError` with status 1 if what must stay does not fit.
    """
    named: dict[str, Any] = {"strategy": strategy, "max_tokens": max_tokens, "model": model, "stable": stable}
    return Trimmer(cache_mb=0, config=config, **named, **options).trim(messages)


@errors_name_keywords()
def replay(
    conversations: Messages | Sequence[Messages],
    *,
    strategy: "Strategy | Sequence[Strategy] | None" = None,
    max_tokens: int | Literal["auto"] | Sequence[int | Literal["auto"]] | None = None,
    model: str | None = None,
    stable: bool | None = None,
    cache: Cache | None = None,
    lost: bool = False,
    recount: bool = False,
    exact: bool = False,
    config: str | Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """What `ctx replay --json` prints, for one conversation or a list of them. `stable=None` compares both ways."""
    from ctxcli.core.currency import showing, with_amounts
    from ctxcli.core.declaration import refuse_unknown
    from ctxcli.input.rereadable import Logs
    from ctxcli.pricing import Catalog
    from ctxcli.pricing.catalog import models_in
    from ctxcli.replaying.plan import Plan, strategies_named
    from ctxcli.replaying.run import replay_logs, with_budget
    from ctxcli.settings import (
        BillingSettings,
        LlmSettings,
        MemorySettings,
        ModelSettings,
        ShapingSettings,
        StrategySettings,
        load_config,
    )
    from ctxcli.trim_setup import trim_options, with_store_and_summary_model

    refuse_unknown(options, ShapingSettings, LlmSettings, MemorySettings, ModelSettings)
    file = load_config(config)
    llm, memory = LlmSettings.of(options, file), MemorySettings.of(options, file)
    models, transcripts = ModelSettings.of(options, file), _read_many(conversations)
    model = StrategySettings.value("model", model, file)
    plan = Plan(
        options=trim_options(ShapingSettings.of(options, file), file, llm=llm, memory=memory),
        strategies=strategies_named(StrategySettings.values("strategy", strategy, file), file),
        budgets=tuple(StrategySettings.values("max_tokens", max_tokens, file)),
        modes=tuple(StrategySettings.values("stable", stable, file)) or (False, True),
        catalog=Catalog.of(models, file).among([model] if model else models_in(*transcripts)),
        model=model,
        cache=BillingSettings.of({"cache": cache}, file).cache_mode,
        list_lost=lost,
        recount=recount,
        exact=exact or lost,
    )
    plan = with_store_and_summary_model(plan, memory, llm, file, log_warning)
    logs = Logs(transcripts)
    with showing(models.currency, file):
        return dict(with_amounts(replay_logs(logs, with_budget(logs, plan)).to_json()))


def show(ref: str, messages: Messages) -> str:
    """What `ctx show` prints: the original behind a marker's `ref:`, from the history as it was before trimming.

    Raises `CtxError` with status 1 if nothing in it has this reference.
    """
    from ctxcli.core.markers import find_original, not_found, parse_reference

    digits = parse_reference(ref)
    if (original := find_original(digits, _read(messages))) is None:
        raise not_found(digits)
    return original


def show_tool(api: Literal["chat", "responses", "anthropic", "gemini", "bedrock"] = "chat") -> dict[str, Any]:
    """An entry for a request's tools, with which the model can ask for an original. Answer its calls with `show`."""
    from ctxcli.formats.show_tool import show_tool_for

    return show_tool_for(api)


def _read(conversation: object, id: str = "conversation") -> "Transcript":
    from ctxcli.formats import read_value
    from ctxcli.formats.objects import langchain_messages, plain_copy

    transcript = read_value(plain_copy(langchain_messages(conversation) or conversation), id)
    _log(transcript.warnings)
    return transcript


def _read_many(given: Any) -> list["Transcript"]:
    from ctxcli.formats.registry import body_of, entries_key

    first = given[0] if isinstance(given, list | tuple) and given else None
    if isinstance(first, list | tuple) or (isinstance(first, dict) and entries_key(body_of(first))):
        return [_read(conversation, f"conversation {number}") for number, conversation in enumerate(given, 1)]
    return [_read(given)]


def _log(warnings: Sequence[str]) -> None:
    for warning in warnings:
        log_warning(warning)
