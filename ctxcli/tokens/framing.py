"""How a provider lays a request out for its model, and what it bills for an image or a PDF."""

import json
from collections.abc import Callable
from math import ceil, sqrt
from typing import Any, NamedTuple, Protocol

import orjson

from ctxcli.core.transcript import Media, Message, Step
from ctxcli.pricing.families import Family

CountText = Callable[[str], int]

_TYPICAL_SIDE = 1024  # for an image that the log only links to
_TYPICAL_ATTACHMENT = 1500  # a page of a document or a minute of sound, where the log does not show the length
_PAGE_TEXT = 650  # a page of prose; the text itself is not extracted
_PAGE = Media("image", 850, 1100, "high")
_PATCH_RATES = {"gpt-4.1-mini": 1.62, "gpt-4.1-nano": 2.46, "o4-mini": 1.72, "gpt-5-mini": 1.2, "gpt-5-nano": 1.5}


class Layout(NamedTuple):
    """A message as the model sees it: so many tokens of framing, and texts that are still to be counted."""

    fixed: int
    texts: tuple[str, ...] = ()
    at_least: "Layout | None" = None


class Framing(Protocol):
    @property
    def reply_frame(self) -> int:
        """The tokens of an assistant message that the model did not write itself."""

    @property
    def keeps_reasoning(self) -> bool:
        """Whether reasoning stays in the context after the next user message."""

    def message(self, message: Message, step: Step) -> Layout:
        """A message without its reasoning, its media and its unread blocks."""

    def reasoning(self, message: Message) -> Layout: ...

    def overhead(self, first: Message | None, count: CountText) -> int:
        """Tools, the output schema and whatever else a request has once."""


def compact(value: Any) -> str:
    try:
        return orjson.dumps(value).decode()
    except TypeError:  # an integer beyond 64 bits, a lone surrogate or very deep nesting
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)


def spaced(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def parsed(arguments: str) -> Any:
    """A call's arguments as a value, or as they are where they are not JSON."""
    try:
        return orjson.loads(arguments)
    except orjson.JSONDecodeError:
        return arguments


def result_name(result: Message, step: Step) -> str:
    call = step.call_of(result)
    return call.name if call else result.name or ""


def media_tokens(family: Family, media: Media) -> int:
    if media.pages and family.maker == "google":
        return media.pages * (560 if family.version >= 3 else 258)
    if media.pages:  # the model is given each page's text and a picture of it
        return media.pages * (_PAGE_TEXT + media_tokens(family, _PAGE))
    if media.kind != "image":
        return _TYPICAL_ATTACHMENT
    width, height = media.width or _TYPICAL_SIDE, media.height or _TYPICAL_SIDE
    if family.maker == "anthropic":
        edge, most = (2576, 4784) if family.version >= 4.7 else (1568, 1568)
        shrink = min(1, edge / max(width, height))
        return _patches(width * shrink, height * shrink, 28, most) + 4
    if family.maker == "google":
        return _gemini(family.version, width, height)
    rate = next((rate for name, rate in _PATCH_RATES.items() if family.name.startswith(name)), None)
    if rate or (family.maker == "openai" and family.version >= 5.2):
        edge, most = _patch_limits(family.version, media.detail)
        shrink = min(1, edge / max(width, height))
        return ceil(_patches(width * shrink, height * shrink, 32, most) * (rate or 1.2))
    base, per_tile = _tile_prices(family)
    return base if media.detail == "low" else base + per_tile * _tiles(width, height)


def _patch_limits(version: float, detail: str | None) -> tuple[int, int]:
    """The longest side and the most patches that an OpenAI model keeps of an image."""
    if version < 5.4:
        return 2048, 1536
    if detail == "low":
        return (2048, 6144) if version == 5.4 else (512, 256)
    if detail == "high" or (version == 5.4 and detail != "original"):
        return (65_535 if version >= 6 else 2048), 2500
    return (65_535, 30_000) if version >= 5.6 else (6000, 10_000)


def _tile_prices(family: Family) -> tuple[int, int]:
    if family.name.startswith("gpt-4o-mini"):
        return 2833, 5667
    if family.is_o_series:
        return 75, 150
    return (70, 140) if family.version >= 5 else (85, 170)


def _tiles(width: int, height: int) -> int:
    shrink = min(1, 2048 / max(width, height), 768 / min(width, height))
    return ceil(max(1, round(width * shrink)) / 512) * ceil(max(1, round(height * shrink)) / 512)


def _patches(width: float, height: float, side: int, most: int) -> int:
    """An image with too many patches is shrunk until whole patches fit."""
    across, down = width / side, height / side
    if ceil(across) * ceil(down) > most:
        shrink = sqrt(most / (across * down))
        shrink *= min(max(1, int(length * shrink)) / (length * shrink) for length in (across, down))
        across, down = round(across * shrink, 6), round(down * shrink, 6)
    return min(most, max(1, ceil(across) * ceil(down)))


def _gemini(version: float, width: int, height: int) -> int:
    if version >= 3:
        return 1089
    if version != 2 or max(width, height) <= 384:
        return 258
    side = min(768, max(256, min(width, height) / 1.5))
    shrink = min(1, 3072 / max(width, height))
    return 258 * (1 + ceil(width * shrink / side) * ceil(height * shrink / side))
