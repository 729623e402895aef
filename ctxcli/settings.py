"""Every setting that commands, `ctx.toml` and Python share, and the reading of that file.

To add a setting, add a field to its group.
"""

from collections.abc import Mapping
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

from ctxcli.core.config import FACT_DAYS, SUMMARY_DAYS, TIMEOUT_SECONDS, Config
from ctxcli.core.declaration import MAIN_OPTIONS, Group, group, setting
from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.core.files import read_text

_CACHE_MODES = ("auto", "on", "off")
VERSION = 1  # of ctx.toml

_TABLES = [field.name for field in fields(Config) if field.name not in ("path", "flags", "named")]


@group(MAIN_OPTIONS)
class StrategySettings(Group):
    max_tokens: int | Literal["auto"] | None = setting(
        None, "The budget, or auto to cut whenever that pays. Default: what the model's window allows.", "N", least=1
    )
    model: str | None = setting(None, "Default: the log's own model.", "NAME", short="-m")
    # From Python, a stage or a list of stages and names, which `find_strategy` checks.
    strategy: str | list[Any] = setting(
        "auto", "A preset, a chain such as mask+summary, one from ctx.toml, or MODULE:CLASS.", "NAME", short="-s"
    )
    stable: bool = setting(False, "Cut seldom and deep, to keep the prompt cache.", negatable=True)


@group("How much to keep")
class ShapingSettings(Group):
    reserve_output: int | None = setting(
        None, "Tokens kept for the reply. Default: the record's limit, or 2,000.", "N", least=0
    )
    margin: int | None = setting(None, "Spare tokens. Default: 256, or 10% for estimates.", "N", least=0)
    min_messages: int = setting(8, "Recent messages to shorten rather than drop.", "N", least=0)
    max_messages: int | None = setting(None, "Keep at most this many messages.", "N", least=1)
    keep_turns: int | None = setting(None, "Keep only this many turns verbatim.", "N", least=0)
    query: str | None = setting(None, "Recall for this, not the last question.", "TEXT", file="never", heading="Notes")
    now: str | float | datetime | None = setting(
        None, "The time that ages count from.", "TIME", file="never", heading="Notes"
    )
    anchor: list[str] | None = setting(
        None, "A pattern whose matches notes must keep. Repeatable.", "REGEX", heading="Notes"
    )
    summary_tokens: int | None = setting(None, "The most that the summary may take.", "N", least=0, heading="Notes")
    summary_role: Literal["user", "system"] = setting(
        "user", "The summary's role. Use system only for input you trust.", heading="Notes"
    )
    alternate: bool = setting(
        False, "Make roles alternate, as is done anyway for Mistral, Gemma and ShareGPT.", heading="The request"
    )
    pin: list[str] | Mapping[str, Any] | None = setting(
        None, "A fact to state at both ends of the request. Repeatable.", "KEY=VALUE", heading="Adding to the request"
    )
    instruction: str | None = setting(None, "Text for the end of the request.", "TEXT", heading="Adding to the request")
    docs: Path | list[Mapping[str, Any]] | None = setting(
        None, "Retrieved passages, as JSONL.", "FILE", file="never", heading="Adding to the request"
    )
    docs_tokens: int | None = setting(
        None, "The passages' budget. Default: 30% of all.", "N", least=0, heading="Adding to the request"
    )


@group("The request")
class OutputSettings(Group):
    output: Literal["array", "jsonl", "record", "request"] | None = setting(
        None, "The shape to print. Default: the input's.", file="never"
    )
    keep_metadata: bool = setting(False, "Keep log fields, to trim the output again.")
    clamp_output: bool = setting(False, "Lower the record's output limit to what fits.")


@group("Calling a model")
class LlmSettings(Group):
    summarizer: str | None = setting(None, "Have this model write summaries. Default: offline.", "MODEL", file="named")
    summary_prompt: Path | None = setting(None, "Your own instructions for the summarizer.", "FILE", file="named")
    intent_model: str | None = setting(None, "Have this model label messages with intents.", "MODEL", file="named")
    base_url: str | None = setting(
        None, "An OpenAI-compatible endpoint. Default: OPENAI_BASE_URL.", "URL", file="named"
    )
    timeout: float = setting(TIMEOUT_SECONDS, "How long to wait for each model call.", "SECONDS")
    strict: bool = setting(False, "Fail when a model gives no usable reply.")
    # Not a flag, since other users of a machine can read a command line.
    api_key: str | None = setting(None, "Default: OPENAI_API_KEY.", file="never", flag=False)


@group("Memory")
class MemorySettings(Group):
    memory: str | Path | None = setting(
        None, "Where users are remembered: a SQLite file or a redis:// URL.", "PLACE", file="named"
    )
    user: str | int | None = setting(
        None, "Whose memory this is. Default for trim: the log's own user.", "ID", file="never"
    )
    memory_tokens: int | None = setting(None, "The budget for what is remembered.", "N", least=0)
    summary_days: float = setting(SUMMARY_DAYS, "How long a summary is remembered.", "DAYS")
    fact_days: float = setting(FACT_DAYS, "How long a fact is remembered.", "DAYS")
    redact: list[str] | None = setting(None, "Keep matching text out of memory, caches and --log.", "REGEX")
    memory_optional: bool = setting(False, "If the memory store fails, warn and trim without it.")

    @property
    def user_id(self) -> str | None:
        return None if self.user is None else str(self.user)

    def require_both(self) -> None:
        """On the command line, a store and a user make sense only together."""
        if self.user is not None and not self.memory:
            raise CtxError("--user needs a place to remember in", hint="Pass --memory FILE, or a redis:// URL.")
        if self.memory and not (self.user_id or "").strip():
            raise CtxError("--memory needs to know whose conversation this is", hint="Pass --user ID.")


@group("Time")
class TimeSettings(Group):
    since: str | None = setting(None, "Only requests from then on: a date, a time, today or 7d.", "TIME", file="never")
    until: str | None = setting(None, "Only requests up to then. A date is included whole.", "TIME", file="never")


@group("Billing")
class BillingSettings(Group):
    cache: str = setting("auto", "Simulate the prompt cache. auto does what the provider does.", "auto|on|off")
    recount: bool = setting(False, "Count afresh, ignoring usage recorded in the log.", file="never")

    @property
    def cache_mode(self) -> str:
        mode = {"true": "on", "false": "off"}.get(self.cache.lower(), self.cache.lower())
        if mode not in _CACHE_MODES:
            raise unknown_name("--cache mode", self.cache, _CACHE_MODES)
        return mode


@group("Limits")
class GateSettings(Group):
    fail_over: int | None = setting(None, "Exit 1 if any request is above N tokens.", "N", least=0)


@group("Defining a model")
class ModelSettings(Group):
    window: int | None = setting(None, "The model's context window.", "N", least=1)
    input_price: float | None = setting(None, "Dollars per million input tokens.", "USD", least=0)
    output_price: float | None = setting(None, "Dollars per million output tokens.", "USD", least=0)
    tokenizer: str | Path | None = setting(None, "tiktoken:NAME, a tokenizer.json or a Hugging Face name.", "NAME")
    currency: str | None = setting(None, "Show money in this currency, at its [exchange] rate in ctx.toml.", "CODE")


@group("Input")
class InputSettings(Group):
    app: list[str] | None = setting(
        None, "Read a coding agent's own logs: all, claude-code, codex and so on. Repeatable.", "NAME", file="never"
    )
    format: str | None = setting(None, "The log's format. Default: recognised.", "NAME")
    id: str | None = setting(None, "Use only the conversation with this id.", "ID", file="never")
    encoding: str | None = setting(None, "A legacy encoding, such as gbk.", "NAME")
    timezone: str | None = setting(None, "Your time zone, such as UTC or Asia/Shanghai. Default: local.", "ZONE")
    log_timezone: str | None = setting(None, "The zone of logged times that name none. Default: --timezone.", "ZONE")
    column: list[str] | None = setting(
        None,
        "A table's column for conversation, role, content, time, model, user, question, answer, input_tokens, "
        "cached_tokens, uncached_tokens or output_tokens. Repeatable.",
        "FIELD=NAME",
        file="never",
        heading="Tables",
    )
    role: list[str] | None = setting(
        None, "A table's word for a role, as in user=IN. Repeatable.", "ROLE=NAME", file="never", heading="Tables"
    )
    columns: Mapping[str, Any] | None = setting(None, "The table of ctx.toml that --column adds to.", flag=False)
    roles: Mapping[str, Any] | None = setting(None, "The table of ctx.toml that --role adds to.", flag=False)
    skip_bad: bool = setting(False, "Skip malformed lines, and say how many.")
    jobs: int | None = setting(None, "Processes to use. Default: all cores on large input.", "N", short="-j", least=1)
    scheduler: str | None = setting(None, "Run on this Dask cluster.", "ADDRESS", file="named")


@group("The proxy")
class ServeSettings(Group):
    upstream: str | None = setting(None, "Where requests go. Each one's path is added to it.", "URL", file="named")
    host: str = setting("127.0.0.1", "The address to listen on.", "ADDRESS", file="named")
    port: int = setting(8787, "The port to listen on. 0 takes a free one.", "N", least=0, most=65_535)
    token: str | None = setting(None, "A secret that callers must send as x-ctx-token.", "TOKEN", file="named")
    log: Path | None = setting(None, "Record the conversations in this folder.", "DIR", file="named")
    shadow: bool = setting(False, "Change nothing, and report what would have been saved.")
    max_body_mb: int = setting(64, "Refuse a larger request.", "MB", least=1)
    cache_mb: int = setting(256, "Memory for the work done on recent conversations.", "MB", least=0)


ALL = {name: declared for kind in Group.__subclasses__() for name, declared in kind.declared().items()}
_KEYS = {name: setting.file for name, setting in ALL.items() if setting.file != "never"}


def is_setting(name: str) -> bool:
    """Whether a project's `ctx.toml` can set the flag of this name."""
    return _KEYS.get(name) == "any"


def load_config(named: str | Path | None = None) -> Config:
    """The named file, else the nearest `ctx.toml` from the working folder upward."""
    if not isinstance(named, str | Path | None):
        raise CtxError(f"config must be a path, not {type(named).__name__}")
    candidates = (folder / "ctx.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    path = next((candidate for candidate in candidates if candidate.is_file()), None) if named is None else Path(named)
    if path is None:
        return Config()
    place = str(path)
    values = {key.lower().replace("-", "_"): value for key, value in _parse(path).items()}
    if (version := values.pop("version", VERSION)) != VERSION:
        raise CtxError(f"its version is {version!r}, and this ctx reads version {VERSION}", place, "Upgrade ctx.")
    for key, value in values.items():
        if _KEYS.get(key) == "named" and named is None:
            hint = f"Pass --{key.replace('_', '-')}, or name the file with --config."
            raise CtxError(f"a project's ctx.toml cannot set {key}", place, hint)
        if key not in (*_TABLES, *_KEYS):
            raise unknown_name("setting", key, (*_TABLES, *_KEYS), place)
        if key in _TABLES and not isinstance(value, dict):
            raise CtxError(f"{key} must be a table", place, f"Start it with a [{key}] heading.")
    tables = {name: values.pop(name, {}) for name in _TABLES}
    return Config(place, values, named is not None, **tables)


def _parse(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CtxError(f"it is not valid TOML: {error}", str(path)) from error
