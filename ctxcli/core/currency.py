"""Currencies at the user's own rates. ctx reckons in dollars, and converts only what it is given or shows."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from ctxcli.core.config import Config
from ctxcli.core.errors import CtxError

_SYMBOLS = {"USD": "$", "CNY": "¥", "EUR": "€", "GBP": "£", "INR": "₹", "JPY": "JP¥", "KRW": "₩"}
_CONVERTED = ("saving_usd", "cost_usd")  # a JSON object's `amount` is the first of these that it has


class Currency(NamedTuple):
    code: str = "USD"
    per_dollar: float = 1.0

    @property
    def symbol(self) -> str:
        return _SYMBOLS.get(self.code, f"{self.code} ")

    def written(self, dollars: float, places: int) -> str:
        """The sum in this currency, such as ¥1,204.50."""
        return f"{'-' if dollars < 0 else ''}{self.symbol}{abs(dollars) * self.per_dollar:,.{places}f}"


_SHOWN = ContextVar[Currency | None]("currency", default=None)


def currency_named(code: str, config: Config) -> Currency:
    """The currency of this code, with its rate from `[exchange]`."""
    code = _standard(code)
    if not (len(code) == 3 and code.isascii() and code.isalpha()):
        raise CtxError(f"a currency is a code of three letters, such as CNY, not {code[:20]!r}")
    rate = next(
        (rate for name, rate in config.exchange.items() if _standard(name) == code), 1 if code == "USD" else None
    )
    if rate is None:
        hint = f"Add what one dollar buys to ctx.toml:\n  [exchange]\n  {code} = 7.0  # your own rate"
        raise CtxError(f"there is no exchange rate for {code}", config.path, hint)
    if type(rate) not in (int, float) or not 0 < rate < math.inf or (code == "USD" and rate != 1):
        raise CtxError(f"exchange.{code} must be the number of {code} that one dollar buys, not {rate!r}", config.path)
    return Currency(code, rate)


def rate_of(code: str, config: Config) -> float | None:
    """How many of this currency a dollar buys, if the user has said."""
    is_given = any(_standard(name) == _standard(code) for name in config.exchange)
    return currency_named(code, config).per_dollar if is_given else None


def _standard(code: str) -> str:
    return code.strip().upper().replace("RMB", "CNY")


@contextmanager
def showing(code: str | None, config: Config) -> Iterator[None]:
    """While it lasts, reports are in this currency."""
    token = _SHOWN.set(currency_named(code, config) if code else None)
    try:
        yield
    finally:
        _SHOWN.reset(token)


def shown_currency() -> Currency:
    return _SHOWN.get() or Currency()


def with_amounts(report: Any) -> Any:
    """A report's JSON. If a currency was asked for, each cost or saving in it gains `currency` and `amount`."""
    if (currency := _SHOWN.get()) is None or not isinstance(report, dict | list):
        return report
    if isinstance(report, list):
        return list(map(with_amounts, report))
    converted = {name: with_amounts(value) for name, value in report.items()}
    if key := next((key for key in _CONVERTED if key in report), None):
        amount = None if report[key] is None else round(report[key] * currency.per_dollar, 10)
        converted |= {"currency": currency.code, "amount": amount}
    return converted
