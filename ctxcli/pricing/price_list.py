"""The only code that knows the genai-prices package. Importing it takes a fifth of a second."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, time
from difflib import get_close_matches
from importlib.metadata import version

from genai_prices import types
from genai_prices.data import providers
from genai_prices.data_snapshot import find_provider_by_id

from ctxcli.pricing.families import bare_name
from ctxcli.pricing.listing import Listing
from ctxcli.pricing.rates import Period, Rates

_MAKERS = ("openai", "anthropic", "google", "deepseek", "x-ai", "mistral", "moonshotai", "zhipuai", "minimax", "cohere")
_ROUTER = "openrouter"  # its price stands in for open models, which have no one seller
_SOLD_BY_ROUTER = "qwen/"  # a maker whose own prices the list lacks
_RATE_NAMES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
_NOT_FOR_CHAT = re.compile(
    "audio|image|tts|transcribe|realtime|live|embed|search|instruct|moderation|vision|computer|robotics|banana|omni"
    "|ocr|voxtral|safeguard|rerank|[:]|ft-"
)


def source() -> str:
    return f"genai-prices {version('genai-prices')}"


def look_up(name: str) -> Listing | None:
    for seller, reference in _candidates(name.lower()):
        if model := seller.find_model(reference, all_providers=providers):
            return _listing(seller, model)
    bare = bare_name(name)
    for seller in _sellers(_ROUTER):
        if model := next((model for model in seller.models if model.id.partition("/")[2] == bare), None):
            return _listing(seller, model)
    return None


def _candidates(name: str) -> Iterator[tuple[types.Provider, str]]:
    """A seller that the name's prefix names, as in `groq/llama-3.3-70b-versatile`, and then the model's maker."""
    rest = name
    while "/" in rest:
        prefix, rest = rest.split("/", 1)
        if seller := find_provider_by_id(providers, prefix):
            yield seller, rest
    if rest.startswith("ft:"):
        yield from ((seller, rest) for seller in _sellers("openai"))
    bare = bare_name(name)
    for reference in dict.fromkeys((rest, bare, name)):
        for seller in providers:
            if seller.model_match and seller.model_match.is_match(reference):
                yield seller, reference
    yield from ((seller, reference) for reference in (name, bare) for seller in _sellers("openai", _ROUTER))


def chat_listings() -> list[Listing]:
    """The main makers' chat models, each under the name that finds it."""
    return [
        listing._replace(id=name)
        for seller, model, name in _makers_models()
        if not model.deprecated and not _NOT_FOR_CHAT.search(name)
        if (listing := look_up(name)) and listing.id == model.id and listing.periods
        if listing.seller == seller.id
    ]


def _makers_models() -> Iterator[tuple[types.Provider, types.ModelInfo, str]]:
    for seller in _sellers(*_MAKERS, _ROUTER):
        for model in seller.models:
            if seller.id != _ROUTER or model.id.startswith(_SOLD_BY_ROUTER):
                yield seller, model, model.id.lower().removeprefix(_SOLD_BY_ROUTER)


def close_names(name: str, others: list[str]) -> list[str]:
    known = {known for _, _, known in _makers_models() if ":" not in known}
    return get_close_matches(bare_name(name), sorted({*known, *others}), n=3)


def _sellers(*ids: str) -> list[types.Provider]:
    return [seller for id in ids for seller in providers if seller.id == id]


def _listing(seller: types.Provider, model: types.ModelInfo) -> Listing:
    prices = model.prices if isinstance(model.prices, list) else [types.ConditionalPrice(prices=model.prices)]
    periods: list[Period] = []
    for price in prices:
        if not (tiers := _tiers(price.prices)):
            continue
        when, since = price.constraint, periods[-1].since if periods else 0
        if isinstance(when, types.TimeOfDateConstraint):
            # Daily rates vary the dated rates that they follow, and so do not reach back before those.
            periods.append(Period(tiers, since, (_seconds(when.start_time), _seconds(when.end_time))))
        else:
            periods.append(Period(tiers, datetime.combine(when.start_date, time(), UTC).timestamp() if when else 0))
    return Listing(model.id, seller.id, model.context_window, tuple(periods))


def _seconds(moment: time) -> int:
    offset = moment.utcoffset()
    return moment.hour * 3600 + moment.minute * 60 + moment.second - (int(offset.total_seconds()) if offset else 0)


def _tiers(price: types.ModelPrice) -> tuple[Rates, ...]:
    rates = [vars(price).get(name) for name in _RATE_NAMES]
    starts = {0, *(tier.start for rate in rates if isinstance(rate, types.TieredPrices) for tier in rate.tiers)}
    tiers = []
    for start in sorted(starts):
        plain, output, read, write, write_long = (_rate_above(rate, start) for rate in rates)
        if plain is None or output is None:
            return ()
        tiers.append(Rates(plain, output, read, write, write_long, start))
    return tuple(tiers)


def _rate_above(rate: types.TieredPrices | float | None, start: int) -> float | None:
    if isinstance(rate, types.TieredPrices):
        return float([rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1])
    return None if rate is None else float(rate)
