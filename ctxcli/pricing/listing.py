"""Looks a model up in the price list, and remembers the answer on disk because the list is slow to import."""

import json
import os
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ctxcli.core.errors import CtxError
from ctxcli.core.files import atomic_write
from ctxcli.core.usage import Terms
from ctxcli.pricing.rates import Listing, Period, Rates
from ctxcli.version import __version__

_FORMAT_VERSION = 3
_MOST_REMEMBERED = 200


@lru_cache(maxsize=_MOST_REMEMBERED)
def listing_of(name: str, terms: Terms = ()) -> Listing | None:
    """The model of this name, with its rates on these terms, or None where the list lacks it."""
    known, key = _remembered(), json.dumps([name, terms])
    with suppress(KeyError, TypeError, ValueError):
        return _restored(known[key])
    from ctxcli.pricing.price_list import look_up

    found = look_up(name, terms)
    newest = [*known.items(), (key, found)][-_MOST_REMEMBERED:]
    with suppress(OSError, CtxError, RuntimeError):  # a read-only home only costs time
        path = _file()
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as stream:
            stream.write(json.dumps({"version": _version(), "models": dict(newest)}).encode())
    return found


def _restored(stored: Any) -> Listing | None:
    if stored is None:
        return None
    id, seller, window, periods = stored
    return Listing(id, seller, window, tuple(_period(*period) for period in periods))


def _period(tiers: list[Any], since: float, hours: list[int] | None, unlisted: list[str], workdays: bool) -> Period:
    rates = (Rates._make([*tier[:-1], tuple(map(tuple, tier[-1]))]) for tier in tiers)
    return Period(tuple(rates), since, (hours[0], hours[1]) if hours else None, tuple(unlisted), workdays)


def _remembered() -> dict[str, Any]:
    with suppress(OSError, KeyError, TypeError, ValueError, RuntimeError):
        stored = json.loads(_file().read_bytes())
        if stored["version"] == _version():
            return dict(stored["models"])
    return {}


def _file() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ctx", "prices.json")


@cache
def _version() -> list[object]:
    """Changes whenever ctx or the price list is upgraded."""
    spec = find_spec("genai_prices")
    assert spec and spec.origin
    data = Path(spec.origin).with_name("data.py").stat()
    return [_FORMAT_VERSION, __version__, data.st_size, data.st_mtime_ns]
