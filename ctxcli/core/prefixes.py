"""Shared prefixes of sequences, and a cache that finds earlier work by them, so that only what is new needs work."""

import threading
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


def shared_prefix(old: Sequence[object], new: Sequence[object]) -> int:
    """The number of leading elements that are equal. Both must be of one type, as whole slices are compared."""
    most = min(len(old), len(new))
    if old[:most] == new[:most]:
        return most
    return bisect_left(range(most), True, key=lambda index: old[: index + 1] != new[: index + 1])


class PrefixCache(Generic[T]):
    """A bounded store of states, each found by the sequence that it has worked through.

    A state is taken out while it is in use, so that no two threads share one. The least recently used go first.
    """

    def __init__(self, capacity: int) -> None:
        self.weight = 0
        self._capacity = capacity
        self._lock = threading.Lock()
        self._keys: list[list[int]] = []  # sorted, so that the keys most like a new one are its neighbours
        self._held: dict[int, tuple[list[int], T, int]] = {}  # by the key's identity, oldest first

    def take(self, key: list[int], least: int) -> tuple[T, int] | None:
        """The state whose key has the longest prefix in common with this one, and that prefix's length.

        The prefix must be longer than `least`, and than half of the state's own key, or the state is left to its owner.
        """
        with self._lock:
            at = bisect_left(self._keys, key)
            near = [(shared_prefix(self._keys[i], key), i) for i in (at - 1, at) if 0 <= i < len(self._keys)]
            usable = [(shared, i) for shared, i in near if 2 * shared > least + len(self._keys[i])]
            if not usable:
                return None
            shared, index = max(usable)
            return self._remove(index), shared

    def put(self, key: list[int], state: T, weight: int) -> None:
        with self._lock:
            at = bisect_left(self._keys, key)
            if self._keys[at : at + 1] == [key]:
                self._remove(at)
            if weight > self._capacity:
                return
            self._keys.insert(at, key)
            self._held[id(key)] = (key, state, weight)
            self.weight += weight
            while self.weight > self._capacity:
                self._remove(bisect_left(self._keys, next(iter(self._held.values()))[0]))

    def discard(self, unwanted: Callable[[T], bool]) -> None:
        with self._lock:
            for key, state, _ in list(self._held.values()):
                if unwanted(state):
                    self._remove(bisect_left(self._keys, key))

    def _remove(self, index: int) -> T:
        _, state, weight = self._held.pop(id(self._keys.pop(index)))
        self.weight -= weight
        return state
