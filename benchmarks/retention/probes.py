"""Reads sets of probes, and scores trimmed requests against them.

A set is a JSONL file. Each line is {"messages": [...], "probes": [...]}, in OpenAI's chat format. A probe is
{"upto": N, "ask": "a question" or null, "needs": [...]}: the conversation is cut after N messages, the question is
added, and each need should still be in the trimmed request. A need is a string, or a list of spellings of which one
is enough. It may also have "misleads": [{"text": ..., "unless": ...}], for a text that must not be shown alone.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

Messages = list[dict[str, Any]]


@dataclass(frozen=True)
class Probe:
    messages: Messages
    needs: list[list[str]]
    misleads: list[dict[str, str]]


def read_set(path: Path, most: int | None = None) -> list[Probe]:
    """At most `most` probes, spread evenly over the file."""
    probes = []
    for line in filter(str.strip, path.read_text("utf-8-sig").split("\n")):
        case = json.loads(line)
        for probe in case["probes"]:
            question = [{"role": "user", "content": probe["ask"]}] if probe.get("ask") else []
            needs = [[need] if isinstance(need, str) else need for need in probe["needs"]]
            probes.append(Probe(case["messages"][: probe["upto"]] + question, needs, probe.get("misleads", [])))
    return probes[:: -(-len(probes) // most)] if most else probes


def text_of(messages: Messages) -> str:
    calls = [call["function"]["arguments"] for message in messages for call in message.get("tool_calls") or []]
    return "\n".join([*(str(message.get("content") or "") for message in messages), *calls])


def retention(probes: list[Probe], trim: Callable[[Messages], Messages]) -> tuple[float, float]:
    """Return the percentages of needs kept and of requests that mislead, over the probes that had to be trimmed."""
    kept, misleading = [], []
    for probe in probes:
        if (sent := text_of(trim(probe.messages))) != text_of(probe.messages):
            kept.append(mean(any(spelling in sent for spelling in need) for need in probe.needs))
            if probe.misleads:
                misleading.append(any(trap["text"] in sent and trap["unless"] not in sent for trap in probe.misleads))
    return 100 * mean(kept or [1]), 100 * mean(misleading or [0])
