"""The only code that knows the genai-prices package. Importing it takes a fifth of a second."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from difflib import get_close_matches
from importlib.metadata import version

from genai_prices import types
from genai_prices.data import providers
from genai_prices.data_snapshot import find_provider_by_id
from genai_prices.data_units import unit_data

from ctxcli.core.usage import Terms
from ctxcli.pricing import corrections
from ctxcli.pricing.families import bare_name
from ctxcli.pricing.rates import Listing, Period, Rates

_MAKERS = ("openai", "anthropic", "google", "deepseek", "x-ai", "mistral", "moonshotai", "zhipuai", "minimax", "cohere")
_ROUTER = "openrouter"  # its price stands in for open models, which have no one seller
_SOLD_BY_ROUTER = "qwen/"  # Qwen's open models
_RATE_NAMES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
# For each of the list's other prices: the unit's name in `Usage.units`, and how many of it the price is for.
_UNITS = {
    unit.get("price_key", name): (name.removesuffix("_tokens"), unit["per"])
    for name, unit in unit_data.items()
    if unit.get("price_key") not in _RATE_NAMES
}
_FINE_TUNED = re.compile(r"(?:^|/)ft:|[.:]ft-")
_ON_BEDROCK = re.compile(r"(?:[a-z-]+\.)?[a-z]+\.[a-z]")  # such as us.anthropic.claude-haiku-4-5-20251001-v1:0
_FREE = (Period((Rates(0, 0),)),)
# Two prices from the providers' documents that the list lacks.
_US_ONLY, _US_ONLY_FACTOR = ("inference_geo", "us"), 1.1  # on all of Anthropic's token rates
_OPENAI_LONG_WRITE_FACTOR = 2.5  # on the input rate, for a cache that lasts 12 hours
_NOT_FOR_CHAT = re.compile(
    "audio|image|tts|transcribe|realtime|live|embed|search|instruct|moderation|vision|computer|robotics|banana|omni"
    "|ocr|voxtral|safeguard|rerank|[:]|ft-"
)


def source() -> str:
    return f"genai-prices {version('genai-prices')}"


def look_up(name: str, terms: Terms = ()) -> Listing | None:
    """The model of this name, with its rates on these terms. A fine-tuned or free model never takes its base's."""
    name = name.lower()
    if own := corrections.alibaba_listing(name):
        unlisted = tuple(" ".join(term) for term in terms)
        return own._replace(periods=tuple(period._replace(unlisted=unlisted) for period in own.periods))
    if not (first := next(_matches(name), None)):
        return None
    if _FINE_TUNED.search(name):
        base = look_up(bare_name(name).partition(".ft-")[0])
        tuned = [_listing(seller, model, terms) for seller, model in _matches(name) if _FINE_TUNED.search(model.id)]
        return (tuned or [Listing(name, "", None, ())])[0]._replace(window=base and base.window)
    # `google/gemma-3-27b-it` is the router's name for what it sells, although Google gives that model away.
    sold = (match for match in _matches(name) if match[0].id == _ROUTER and match[1].id == name)
    listing = _listing(*(next(sold, first) if _is_free(first[1]) else first), terms)
    if name.endswith(":free"):
        return listing._replace(periods=_FREE)
    if listing.seller != "deepseek":
        return listing
    if (
        listing.id in corrections.DEEPSEEK_ALIASES
        and bare_name(name) in corrections.DEEPSEEK_ALIASES
        and (flash := look_up("deepseek-v4-flash", terms))
    ):
        return listing._replace(periods=corrections.alias_periods(listing.periods, flash.periods))
    return listing._replace(periods=corrections.with_peak_hours(listing.periods))


def _matches(name: str) -> Iterator[tuple[types.Provider, types.ModelInfo]]:
    for seller, reference in _candidates(name):
        if model := seller.find_model(reference, all_providers=providers):
            yield seller, model
    bare = bare_name(name)
    for seller in _sellers(_ROUTER):
        yield from ((seller, model) for model in seller.models if model.id.partition("/")[2] == bare)


def _candidates(name: str) -> Iterator[tuple[types.Provider, str]]:
    """A seller that the name's prefix or spelling shows, as in `groq/llama-3.3-70b-versatile`, and then the maker."""
    rest = name
    while "/" in rest:
        prefix, rest = rest.split("/", 1)
        if seller := find_provider_by_id(providers, prefix):
            yield seller, rest
    if rest.startswith("ft:"):
        yield from ((seller, rest) for seller in _sellers("openai"))
    if _ON_BEDROCK.match(rest):
        yield from ((seller, rest) for seller in _sellers("aws"))
    if rest.startswith("claude") and "@" in rest:
        yield from ((seller, rest) for seller in _sellers("google"))
    bare = bare_name(name)
    for reference in dict.fromkeys((rest, bare, name)):
        for seller in providers:
            if seller.model_match and seller.model_match.is_match(reference):
                yield seller, reference
    yield from ((seller, reference) for reference in (name, bare) for seller in _sellers("openai", _ROUTER))


def chat_listings() -> list[Listing]:
    """The main makers' chat models, each under the name that finds it."""
    return [*filter(None, map(look_up, corrections.QWEN_NAMES))] + [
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
    return get_close_matches(bare_name(name), sorted({*known, *corrections.QWEN_NAMES, *others}), n=3)


def _sellers(*ids: str) -> list[types.Provider]:
    return [seller for id in ids for seller in providers if seller.id == id]


def _is_free(model: types.ModelInfo) -> bool:
    return model.prices == types.ModelPrice()


def _listing(seller: types.Provider, model: types.ModelInfo, terms: Terms) -> Listing:
    if _is_free(model):
        return Listing(model.id, seller.id, model.context_window, _FREE)
    prices = model.prices if isinstance(model.prices, list) else [types.ConditionalPrice(prices=model.prices)]
    # A reseller that passes on a maker's standard prices need not offer its tiers.
    variants = (model.price_variants or []) if terms and any(model is own for own in seller.models) else []
    variants = [variant for variant in variants if variant.when.items() <= set(terms)]
    if variants:
        days = sorted({_start(price.constraint) for price in prices} | {_start(one.constraint) for one in variants})
        prices = [
            types.ConditionalPrice(types.StartDateConstraint(day.date()), prices=model.get_prices(day, dict(terms)))
            for day in days
        ]
    us_only = _US_ONLY in terms and seller.id == "anthropic"
    periods: list[Period] = []
    for price in prices:
        if not (tiers := _tiers(price.prices, _US_ONLY_FACTOR if us_only else 1, seller.id)):
            continue
        when = price.constraint
        listed = {term for one in variants if _start(one.constraint) <= _start(when) for term in one.when.items()}
        unlisted = tuple(" ".join(term) for term in terms if term not in listed and not (us_only and term == _US_ONLY))
        if isinstance(when, types.TimeOfDateConstraint):
            # Daily rates vary the dated rates that they follow, and so do not reach back before those.
            hours = _seconds(when.start_time), _seconds(when.end_time)
            periods.append(Period(tiers, periods[-1].since if periods else 0, hours, unlisted))
        else:
            periods.append(Period(tiers, _start(when).timestamp(), None, unlisted))
    return Listing(model.id, seller.id, model.context_window, tuple(periods))


def _start(when: object) -> datetime:
    return datetime.combine(
        when.start_date if isinstance(when, types.StartDateConstraint) else date(1970, 1, 1), time(), UTC
    )


def _seconds(moment: time) -> int:
    offset = moment.utcoffset()
    return moment.hour * 3600 + moment.minute * 60 + moment.second - (int(offset.total_seconds()) if offset else 0)


def _tiers(price: types.ModelPrice, factor: float, seller: str) -> tuple[Rates, ...]:
    listed = {name: rate for name, rate in vars(price).items() if rate is not None}
    starts = {tier.start for rate in listed.values() if isinstance(rate, types.TieredPrices) for tier in rate.tiers}
    tiers = []
    for start in sorted({0, *starts}):
        rates = {name: _rate_above(rate, start) * (factor if "mtok" in name else 1) for name, rate in listed.items()}
        plain, output, read, write, write_long = map(rates.get, _RATE_NAMES)
        if plain is None or output is None:
            return ()
        if seller == "openai" and write and not write_long:
            write_long = plain * _OPENAI_LONG_WRITE_FACTOR
        units = tuple((_UNITS[name][0], rate * 1e6 / _UNITS[name][1]) for name, rate in rates.items() if name in _UNITS)
        tiers.append(Rates(plain, output, read, write, write_long, start, units))
    return tuple(tiers)


def _rate_above(rate: types.TieredPrices | float, start: int) -> float:
    if isinstance(rate, types.TieredPrices):
        return float([rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1])
    return float(rate)
