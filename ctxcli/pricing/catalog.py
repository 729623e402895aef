"""Finds a model by name: flags beat `ctx.toml`, which beats the price list."""

import json
import math
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ctxcli.core.config import Config
from ctxcli.core.currency import currency_named, rate_of
from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.core.transcript import Transcript
from ctxcli.pricing.families import bare_name, family_of, is_local, limits
from ctxcli.pricing.listing import listing_of
from ctxcli.pricing.model import Model
from ctxcli.pricing.rates import Listing, Period, Rates
from ctxcli.settings import ModelSettings

_FOLLOW_TOKEN_PRICES = ("output_reasoning", "marked_cache_read")
_DEFAULTS = {"chat": "gpt-4o", "responses": "gpt-4o", "anthropic": "claude-sonnet-4-6", "gemini": "gemini-3.5-flash"}
_DEFAULTS["bedrock"] = _DEFAULTS["anthropic"]
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Override:
    """The user's settings for a model, from `ctx.toml` or from flags."""

    like: str | None = None  # a known model to start from
    window: int | None = None
    max_input: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    cache_read_price: float | None = None
    cache_write_price: float | None = None
    tokenizer: str | None = None

    def over(self, other: "Override") -> "Override":
        """These settings, with `other`'s wherever these have none."""
        return replace(other, **{key: value for key, value in vars(self).items() if value is not None})

    def filling_in(self, model: Model) -> "Override":
        """These settings, less the window and the prices if the model has its own."""
        own = replace(self, window=None) if model.window else self
        return replace(own, input_price=None, output_price=None) if model.periods else own

    def applied_to(self, model: Model) -> Model:
        model = replace(
            model,
            window=self.window or model.window,
            input_limit=self.max_input or model.input_limit,
            window_given=bool(self.window or self.max_input or model.window_given),
            tokenizer=self.tokenizer or model.tokenizer,
        )
        rates = self._rates(model.tiers[0] if model.tiers else None)
        return replace(model, periods=(Period((rates,)),), seller="") if rates else model

    def _rates(self, listed: Rates | None) -> Rates | None:
        """The user's prices are flat. Cache rates that they leave out keep their ratio to the input price."""
        given = (self.input_price, self.output_price, self.cache_read_price, self.cache_write_price)
        if all(price is None for price in given):
            return None
        if listed is None:
            if self.input_price is None or self.output_price is None:
                return None
            listed = Rates(self.input_price, self.output_price)
        plain = listed.input if self.input_price is None else self.input_price

        def cache_rate(own: float | None, usual: float | None) -> float | None:
            return usual * plain / listed.input if own is None and usual is not None and listed.input else own

        return Rates(
            plain,
            listed.output if self.output_price is None else self.output_price,
            cache_rate(self.cache_read_price, listed.cache_read),
            cache_rate(self.cache_write_price, listed.cache_write),
            cache_rate(None, listed.cache_write_long),
            units=tuple(unit for unit in listed.units if unit[0] not in _FOLLOW_TOKEN_PRICES),
        )


def _read_override(name: str, table: Any, config: Config) -> Override:
    """A `[models.NAME]` table, with its prices turned into dollars."""
    path = config.path
    if not isinstance(table, dict):
        raise CtxError(f"models.{name} must be a table", path, f'Start it with a [models."{name}"] heading.')
    known = [*(field.name for field in fields(Override)), "currency"]
    settings = {}
    for spelled, value in table.items():
        key = spelled.lower().replace("-", "_")
        if isinstance(value, dict):
            hint = f'Quote a name that has a dot in it: [models."{name}.{spelled}"]'
            raise CtxError(f"models.{name} holds a table", path, hint)
        if key not in known:
            raise unknown_name(f"setting of model {name}:", spelled, known, path)
        if wanted := _wanted(key, value):
            raise CtxError(f"{key} of model {name} must be {wanted}, not {value!r}", path)
        settings[key] = value
    if "tokenizer" in settings and (beside := Path(path).parent / settings["tokenizer"]).exists():
        settings["tokenizer"] = str(beside)
    per_dollar = currency_named(settings.pop("currency", "USD"), config).per_dollar
    settings |= {key: price / per_dollar for key, price in settings.items() if key.endswith("_price")}
    return Override(**settings)


def _wanted(key: str, value: Any) -> str | None:
    """None if the value suits the key, and else a description of the values that do."""
    if key.endswith("_price"):
        return None if type(value) in (int, float) and 0 <= value < math.inf else "a price per million tokens"
    if key in ("window", "max_input"):
        return None if type(value) is int and value > 0 else "a whole number of tokens"
    return None if isinstance(value, str) and value else "a name"


class Catalog:
    """The models that ctx knows, with the user's settings applied. The keywords are the flags that define a model."""

    def __init__(
        self,
        config: Config | None = None,
        window: int | None = None,
        input_price: float | None = None,
        output_price: float | None = None,
        tokenizer: str | None = None,
    ) -> None:
        config = config or Config()
        if not all(0 <= price < math.inf for price in (input_price, output_price) if price is not None):
            raise CtxError("a price must be a number of dollars per million tokens, zero or more")
        self._flags = Override(window=window, input_price=input_price, output_price=output_price, tokenizer=tokenizer)
        self._defined = {name.lower(): _read_override(name, table, config) for name, table in config.models.items()}
        self._config_path, self._exchange = config.path, Config(path=config.path, exchange=config.exchange)
        # A project's file comes with the project, so it must not make ctx download anything.
        self._may_download = config.named or (bool(tokenizer) and "tokenizer" not in config.flags)
        self._found: dict[str, Model] = {}
        self._only_gaps = False  # the flags give a model only what is not known of it

    @classmethod
    def of(cls, flags: ModelSettings, config: Config) -> "Catalog":
        tokenizer = str(flags.tokenizer) if flags.tokenizer else None
        return cls(config, flags.window, flags.input_price, flags.output_price, tokenizer)

    def per_dollar(self, currency: str) -> float | None:
        """The user's own rate for a currency, if they gave one."""
        return rate_of(currency, self._exchange)

    def among(self, names: Iterable[str] | None) -> "Catalog":
        """The catalog for a run on these models. If some have no price, the flags leave the others as they are.

        None stands for models that cannot be known beforehand.
        """
        plain = copy(self)
        plain._flags, plain._found = Override(), {}
        chosen = copy(self)
        chosen._only_gaps, chosen._found = names is None or any(not plain.model(name).periods for name in names), {}
        return chosen

    def model_for(self, transcript: Transcript, name: str | None = None) -> Model:
        """The named model, else the log's own, else a default for the log's provider."""
        if name := name or transcript.model or _newest_model(transcript):
            return self.model(name)
        api = "anthropic" if transcript.format.startswith("claude") else transcript.envelope.api
        return replace(self.model(_DEFAULTS.get(api, _DEFAULTS["chat"])), assumed=True)

    def model(self, name: str) -> Model:
        if name not in self._found:
            self._found[name] = self._resolve(name.strip()[:_LONGEST_NAME])
        return self._found[name]

    def models(self) -> list[Model]:
        """The user's own models, then the chat models that the main providers sell."""
        from ctxcli.pricing.price_list import chat_listings

        sold = [_listed(listing.id, listing) for listing in chat_listings() if listing.id not in self._defined]
        return [*map(self.model, self._defined), *(self._flags.applied_to(model) for model in sold if model.window)]

    def _resolve(self, name: str) -> Model:
        defined = self._defined.get(name.lower()) or self._defined.get(bare_name(name))
        known_as = defined.like if defined and defined.like else name
        listing = listing_of(known_as)
        if listing is None and known_as != name:
            raise CtxError(f"model {name} is like {known_as!r}, which is unknown", self._config_path, "See ctx models.")
        if listing and not defined:
            defined = self._defined.get(listing.id.lower())  # a dated snapshot follows its model's table
        listed = replace(_listed(known_as, listing), name=name, may_download=self._may_download)
        own = defined or Override()
        if local := is_local(known_as):
            listed = replace(listed, periods=(), seller="")
        flags = self._flags.filling_in(own.applied_to(listed)) if self._only_gaps else self._flags
        model = flags.over(own).applied_to(listed)
        if local and listing and not model.periods:
            hint = "To give it one, even 0, pass --input-price and --output-price, or add it to ctx.toml."
            return replace(model, warning=f"{name!r} is a model that you host, so no seller's price applies. {hint}")
        if listing and not model.periods:
            hint = "Give them with --input-price and --output-price, or in ctx.toml."
            return replace(model, warning=f"the prices of {name!r} are unknown, and so is its cost. {hint}")
        if listing or defined or model.window or model.periods:
            return model
        return replace(model, warning=self._unknown(name))

    def _unknown(self, name: str) -> str:
        from ctxcli.pricing.price_list import close_names

        close = close_names(name, list(self._defined))
        guess = f" Did you mean {' or '.join(close)}?" if close else ""
        return (
            f"unknown model {name!r}, so its window and cost are unknown.{guess}"
            " To define it, pass --window, --input-price and --output-price, or add to ctx.toml:\n"
            f"  [models.{json.dumps(name, ensure_ascii=False)}]\n"
            "  window = 32768\n"
            "  input_price = 0.2\n"
            "  output_price = 0.6  # dollars per million tokens"  # in TOML, a comment makes any ending harmless
        )


def _listed(name: str, listing: Listing | None) -> Model:
    family = family_of(name)
    if listing is None:
        return Model(name, family)
    if not family.maker:
        family = family_of(listing.id)
    window, input_limit = limits(family, listing.window)
    if name.endswith("[1m]"):  # Claude Code's name for a model with its long window switched on
        window = 1_000_000
    return Model(name, family, window, input_limit, listing.periods, listing.seller, listed_as=name)


def models_in(*transcripts: Transcript) -> set[str]:
    """The names of all models that the logs say were used."""
    logged = (step.head.log.model for one in transcripts for steps in one.contexts for step in steps)
    return set(filter(None, (*(one.model for one in transcripts), *logged)))


def _newest_model(transcript: Transcript) -> str | None:
    return next((name for step in reversed(transcript.steps) if (name := step.head.log.model)), None)
