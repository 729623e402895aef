"""Prices each request twice: as it was trimmed, and as it would have been untrimmed, prompt cache included.

The provider's usage gives the price of the one that was sent. The other is worked out from that and a simulated cache.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

from ctxcli.core.prefixes import PrefixCache
from ctxcli.core.usage import Usage
from ctxcli.counting.billing import charges_of
from ctxcli.pricing import Catalog, Model, PromptCache
from ctxcli.pricing.cache import Block

_MEMORY_BYTES = 32 << 20
_BYTES_PER_ACCOUNT, _BYTES_PER_BLOCK = 4000, 1000
_ROUNDING = 256  # tokens; caches store in steps, so the same new text can leave this much more unread


class Prompt(NamedTuple):
    """A request as a prompt cache sees it: a block for each message, the tokens of the whole, and its tools' hash."""

    blocks: list[Block]
    total: int
    tools: int
    marks: list[int] | None = None  # the breakpoints, where the trim has moved them

    @property
    def keys(self) -> list[int]:
        return [hash(block.key) for block in self.blocks]


class Prompts(NamedTuple):
    """One request, both ways."""

    untrimmed: Prompt
    trimmed: Prompt
    cache: PromptCache | None  # an empty one with the request's settings, or None if it uses no cache


class Bill(NamedTuple):
    """Dollars, or None where the model's price is unknown."""

    trimmed: float | None
    untrimmed: float | None
    is_estimate: bool = False  # the reply had no usage, so the input was counted and the output is left out
    is_cut: bool = False  # the trim removed more than at the turn before


class Ledger:
    """Follows conversations from turn to turn, without their text. With `shadow`, the untrimmed request is sent."""

    def __init__(self, catalog: Catalog, shadow: bool) -> None:
        self._catalog, self._shadow = catalog, shadow
        self._accounts = PrefixCache[_Account](_MEMORY_BYTES)

    def bill(self, prompts: Prompts | None, usage: Usage | None, model: Model | None, at: float) -> Bill:
        """`prompts` is None for a request that could not be trimmed, and `usage` for a reply that states none."""
        if prompts is None or model is None:
            cost = self._cost(usage, model, at) if usage and model else None
            return Bill(cost, cost)
        key = [hash(model.name), *prompts.untrimmed.keys]
        found = self._accounts.take(key, least=1)
        account = found[0] if found else _Account(prompts.cache, deepcopy(prompts.cache))
        sent, other = (prompts.untrimmed, prompts.trimmed) if self._shadow else (prompts.trimmed, prompts.untrimmed)
        removed = prompts.untrimmed.total - prompts.trimmed.total
        is_cut, account.removed = removed > account.removed + _ROUNDING, removed
        usages = account.usages(sent, other, usage, model.max_input, at)
        self._accounts.put(key, account, _BYTES_PER_ACCOUNT + _BYTES_PER_BLOCK * len(key))
        paid, unpaid = (self._cost(one, model, at) for one in usages)
        trimmed, untrimmed = (unpaid, paid) if self._shadow else (paid, unpaid)
        return Bill(trimmed, untrimmed, not usage, is_cut)

    def _cost(self, usage: Usage, model: Model, at: float) -> float | None:
        costs = [charge.cost for charge in charges_of(usage, model, at, self._catalog, {}, trust_log=False)]
        return None if None in costs else sum(cost.total for cost in costs if cost)


class _Sizes(NamedTuple):
    sent: int
    other: int


@dataclass
class _Account:
    """One conversation's two histories: that of the requests sent, and that of the other requests."""

    sent_cache: PromptCache | None
    other_cache: PromptCache | None
    counted: _Sizes | None = None  # the last turn, in ctx's tokens
    billed: _Sizes | None = None  # and in the provider's
    counted_growth: int = 0  # summed over the turns without a cut
    billed_growth: int = 0
    removed: int = 0  # by the last trim, in ctx's tokens
    provider_caches: bool | None = None  # None until a reply has shown it

    def usages(
        self, sent: Prompt, other: Prompt, stated: Usage | None, limit: int | None, at: float
    ) -> tuple[Usage, Usage]:
        """The usage of the request that was sent, and the usage that the other would have had."""
        expected, simulated = _simulate(self.sent_cache, sent, at), _simulate(self.other_cache, other, at)
        paid, is_new = stated or expected, self.counted is None
        # Past the model's limit the client would have had to shorten its history, so that part saves nothing.
        size = min(self._other_size(sent, other, paid.input_tokens), max(paid.input_tokens, limit or 10**12))
        same_new_text = abs(_unread(expected) - _unread(simulated)) <= _ROUNDING
        if paid.plain_input < paid.input_tokens:
            self.provider_caches = True
        elif self.provider_caches is None and expected.cache_read and same_new_text:
            self.provider_caches = False
        if self.provider_caches is False or (is_new and not paid.cache_read):
            return paid, _with_input(paid, paid, size / max(1, paid.input_tokens), size)
        # A hit or a miss that the trim did not cause, as in a resumed session, would have happened to both requests.
        if same_new_text or (_is_unforeseen_hit(paid, expected) and _unread(simulated) > _unread(paid)):
            return paid, _with_input(paid, paid, 1, size)
        scale = self._scale(sent, paid.input_tokens) if simulated.cache_read else size / other.total
        return paid, _with_input(paid, simulated, scale, size)

    def _other_size(self, sent: Prompt, other: Prompt, billed: int) -> int:
        """The other request in the provider's tokens. Between cuts, it grows by just as much as the one sent."""
        size = round(billed * other.total / sent.total)
        if self.counted and self.billed:
            growth = other.total - self.counted.other
            if growth == sent.total - self.counted.sent:
                size = self.billed.other + billed - self.billed.sent
                if growth > 0 and billed > self.billed.sent:
                    self.counted_growth += growth
                    self.billed_growth += billed - self.billed.sent
            elif growth >= 0:
                size = self.billed.other + round(growth * self._scale(sent, billed))
        size = billed if sent.total == other.total else size
        self.counted, self.billed = _Sizes(sent.total, other.total), _Sizes(billed, size)
        return size

    def _scale(self, sent: Prompt, billed: int) -> float:
        """The provider's tokens for each of ctx's. New messages show it best, as tools are counted less exactly."""
        return self.billed_growth / self.counted_growth if self.counted_growth > _ROUNDING else billed / sent.total


def _simulate(cache: PromptCache | None, prompt: Prompt, at: float) -> Usage:
    return cache.send(prompt.blocks, prompt.total, at, prompt.tools, prompt.marks) if cache else Usage(prompt.total)


def _unread(usage: Usage) -> int:
    return usage.input_tokens - usage.cache_read


def _is_unforeseen_hit(paid: Usage, expected: Usage) -> bool:
    """Whether the provider's cache held more than the simulated one, by more than an error in counting explains."""
    if not (paid.cache_read and expected.cache_read):
        return bool(paid.cache_read)
    return _unread(paid) / paid.input_tokens < _unread(expected) / expected.input_tokens / 2


def _with_input(usage: Usage, like: Usage, scale: float, size: int) -> Usage:
    """`usage` with `size` input tokens. The unread ones are those of `like` times `scale`, and the rest are read."""
    scale = min(scale, size / max(1, _unread(like)))
    plain, short, long = (round(scale * n) for n in (like.plain_input, like.cache_write, like.cache_write_long))
    read = max(0, size - plain - short - long)
    return replace(usage, plain_input=plain, cache_read=read, cache_write=short, cache_write_long=long)
