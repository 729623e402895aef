"""Prints a digest of every trimmed request, over the presets, both modes and several budgets.

Run `python -m benchmarks.outputs [LOG...]` before and after a change to the engine, and compare the two with diff.
"""

import hashlib
import json
import logging
import sys
from itertools import product
from pathlib import Path
from typing import Any

import ctxcli

PRESETS = ("auto", "window", "tokens", "mask", "roles", "importance", "relevance", "summary", "tiered")
SHARES = (0.15, 0.3, 0.6, 0.9)  # of the conversation's size
EXTRAS: tuple[dict[str, Any], ...] = ({}, {"pin": {"tier": "gold"}}, {"max_messages": 12})


def outcome(messages: list[Any], **settings: Any) -> str:
    try:
        result = ctxcli.Trimmer(cache_mb=0, **settings).explain(messages)
    except ctxcli.CtxError as error:
        return f"status {error.status}"
    return f"{result.tokens} {hashlib.sha256(json.dumps(result.request).encode()).hexdigest()[:12]}"


def main() -> None:
    logging.disable(logging.WARNING)
    for path in map(Path, sys.argv[1:]) if sys.argv[1:] else sorted(Path("sample_logs").glob("*.jsonl")):
        messages = [json.loads(line) for line in path.read_bytes().splitlines()]
        size = ctxcli.count(messages)["context_tokens"]
        for preset, stable, share, extra in product(PRESETS, (False, True), SHARES, EXTRAS):
            found = outcome(messages, strategy=preset, stable=stable, max_tokens=int(share * size), **extra)
            print(path.name, preset, "stable" if stable else "per-turn", share, *extra, found)


if __name__ == "__main__":
    main()
