"""Makes the original request acceptable when a trim has failed after an earlier cut.

Claude's thinking is bound to the request that made it, so the provider refuses the original if it holds thinking that
was made on a trimmed one. This uses no part of the engine, which has just failed.
"""

import re
from contextlib import suppress
from typing import Any

from ctxcli.core.jsonio import dumps, loads

_SIGNATURE = re.compile(rb'"(?:signature|data)"\s*:\s*("[^"]+")')  # a redacted block has only data
_BLOCKS = ("thinking", "redacted_thinking")
_CHAT_FIELDS = ("thinking_blocks", "reasoning_details")  # in which gateways carry the blocks
_MOST_SIGNATURES = 100_000


class Signatures:
    """A set of thinking blocks, known by their signatures. The oldest are forgotten."""

    def __init__(self) -> None:
        self._hashes: dict[int, None] = {}

    def add(self, text: bytes) -> None:
        """Adds every block of a request, a reply or a stream."""
        self._hashes.update(dict.fromkeys(_hashes_in(text)))
        if len(self._hashes) > _MOST_SIGNATURES:
            self._hashes = dict.fromkeys(list(self._hashes)[_MOST_SIGNATURES // 2 :])

    def any_in(self, text: bytes) -> bool:
        return bool(self._hashes) and any(one in self._hashes for one in _hashes_in(text))


def without_thinking(request: bytes, invalid: Signatures) -> bytes | None:
    """The request without those blocks, or None if it has none. Earlier blocks go too, as none may be skipped."""
    if not invalid.any_in(request):
        return None
    try:
        body = loads(request)
        messages = body["messages"]
        end = 1 + max(index for index, message in enumerate(messages) if invalid.any_in(dumps(message)))
        messages[:end] = filter(None, map(_stripped, messages[:end]))
    except (ValueError, LookupError, TypeError, AttributeError):  # the provider will say what is wrong with it
        return None
    return dumps(body)


def _hashes_in(text: bytes) -> list[int]:
    with suppress(ValueError):  # they are parsed, as a client may escape other characters than the provider did
        return [hash(loads(quoted)) for quoted in _SIGNATURE.findall(text)]
    return []


def _stripped(message: dict[str, Any]) -> dict[str, Any] | None:
    """The message without its thinking, or None if it held nothing else."""
    kept = {name: value for name, value in message.items() if name not in _CHAT_FIELDS}
    if isinstance(content := kept.get("content"), list) and content:
        kept["content"] = [block for block in content if block.get("type") not in _BLOCKS]
        if not (kept["content"] or kept.get("tool_calls")):
            return None
    return kept
