"""Finds a model by name: flags beat `ctx.toml`, which beats the price list."""

import json
import math
from collections.abc import Iterable
from copy import copy
from dataclasses import replace

from ctxcli.core.config import Config
from ctxcli.core.errors import CtxError
from ctxcli.core.transcript import Transcript
from ctxcli.pricing.families import bare_name, family_of, is_local, limits
from ctxcli.pricing.listing import listing_of
from ctxcli.pricing.model import Model
from ctxcli.pricing.overrides import Override, read_override
from ctxcli.pricing.rates import Listing

_DEFAULTS = {"chat": "gpt-4o", "responses": "gpt-4o", "anthropic": "claude-sonnet-4-6", "gemini": "gemini-3.5-flash"}
_DEFAULTS["bedrock"] = _DEFAULTS["anthropic"]
_LONGEST_NAME = 200


class Catalog:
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
        self._defined = {name.lower(): read_override(name, table, config) for name, table in config.models.items()}
        self._config_path = config.path
        # A project's file comes with the project, so it must not make ctx download anything.
        self._may_download = config.named or (bool(tokenizer) and "tokenizer" not in config.flags)
        self._found: dict[str, Model] = {}
        self._only_gaps = False  # the flags give a model only what is not known of it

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
