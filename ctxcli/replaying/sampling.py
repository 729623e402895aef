"""Estimates a row's requests from a sample of turns.

Rewriting the whole history at every turn takes time that grows with the square of its length. A per-turn row does
that, and so does a stable row that recalls, since it searches all that was cut.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ctxcli.core.usage import Usage
from ctxcli.replaying.conversation import ReplayTurn

_TURNS_IN_A_RUN = 3  # in a row, since the cache depends on the request before
_BUCKETS = ("plain_input", "cache_read", "cache_write", "cache_write_long")


class Sized(NamedTuple):
    """One request's tokens, whether it fits, and how the row's cache took it."""

    tokens: int
    fits: bool
    cache: Usage


def sample(turns: Sequence[ReplayTurn], to_trim: Sequence[int], runs: int) -> set[int]:
    """The numbers of the turns to play: evenly spaced runs, some turns that need a fact, and every expectation."""
    starts = _spread(len(to_trim) - _TURNS_IN_A_RUN + 1, runs)
    chosen = {number for start in starts for number in to_trim[start : start + _TURNS_IN_A_RUN]}
    needing = [number for number in to_trim if turns[number - 1].needs]
    others = [number for number in needing if number not in chosen]  # in most chats, few turns need a fact
    wanted = runs * _TURNS_IN_A_RUN // 2 - (len(needing) - len(others))
    chosen.update(others[at] for at in _spread(len(others), wanted))
    return chosen | {turn.number for turn in turns if any(fact.expected for fact in turn.needs)}


def _spread(count: int, most: int) -> list[int]:
    """The middle index of each of up to `most` equal stretches of `count`."""
    return list(range(count)) if count <= most else [int((n + 0.5) * count / most) for n in range(most)]


def estimate(played: Mapping[int, Sized], to_trim: Sequence[int], base: Sequence[Sized], stable: bool) -> list[Sized]:
    """Every turn's request, each taken to be like a nearby one that was played with a warm cache.

    `base` has the untrimmed requests or, for a stable row, its exact cuts with nothing recalled.
    """
    follows = [number for number in to_trim if number in played and number - 1 in played]
    warm = [number for number in follows if base[number - 1].cache.cache_read] or follows
    sizes = [played.get(number, own) for number, own in enumerate(base, 1)]
    for number in set(to_trim).difference(follows):
        after = bisect_left(warm, number)
        nearest = sorted(warm[max(0, after - 2) : after + 2], key=lambda other: abs(other - number))[:2]
        other = nearest[number % len(nearest)]
        own, like = base[number - 1], played[other]
        if stable:
            guess = _with_difference(own, like, base[other - 1])
        elif like.fits:
            read = min(like.cache.cache_read, own.cache.cache_read)
            guess = Sized(min(like.tokens, own.tokens), True, replace(like.cache, cache_read=read))
        else:
            guess = own._replace(fits=False)
        sizes[number - 1] = played.get(number, guess)._replace(cache=guess.cache)
    return sizes


def _with_difference(own: Sized, like: Sized, its_base: Sized) -> Sized:
    """`own`, changed by as much as recalling changed the other request."""
    parts = ((getattr(one.cache, name) for one in (own, like, its_base)) for name in _BUCKETS)
    plain, read, write, long = (max(0, amount + after - before) for amount, after, before in parts)
    return Sized(own.tokens + like.tokens - its_base.tokens, own.fits, Usage(plain, read, write, long))
