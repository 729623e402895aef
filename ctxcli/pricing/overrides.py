"""What the user says about a model, in `ctx.toml` or with flags."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from ctxcli.core.config import Config
from ctxcli.core.currency import currency_named
from ctxcli.core.errors import CtxError, unknown_name
from ctxcli.pricing.model import Model
from ctxcli.pricing.rates import Period, Rates

_FOLLOW_TOKEN_PRICES = ("output_reasoning", "marked_cache_read")


@dataclass(frozen=True)
class Override:
    like: str | None = None  # a known model to start from
    window: int | None = None
    max_input: int | None = None
    input_price: float | None = None
    output_price: float | None = None
    cache_read_price: float | None = None
    cache_write_price: float | None = None
    tokenizer: str | None = None

    def over(self, other: "Override") -> "Override":
        return replace(other, **{key: value for key, value in vars(self).items() if value is not None})

    def filling_in(self, model: Model) -> "Override":
        """Only those parts that the model lacks."""
        own = replace(self, window=None) if model.window else self
        return replace(own, input_price=None, output_price=None) if model.periods else own

    def applied_to(self, model: Model) -> Model:
        model = replace(
            model,
            window=self.window or model.window,
            input_limit=self.max_input or model.input_limit,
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


def read_override(name: str, table: Any, config: Config) -> Override:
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
    """What the value should have been, if it is not that."""
    if key.endswith("_price"):
        return None if type(value) in (int, float) and 0 <= value < math.inf else "a price per million tokens"
    if key in ("window", "max_input"):
        return None if type(value) is int and value > 0 else "a whole number of tokens"
    return None if isinstance(value, str) and value else "a name"
