"""Turns coding agents' logs into a set of probes. A reply needs the earlier paths, names and lines that it reuses.

python -m benchmarks.retention.agent_probes ~/.claude/projects > probes/coding.jsonl
"""

import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from heapq import nlargest
from typing import Any

from benchmarks.retention.probes import text_of
from ctxcli.core.transcript import Message, Transcript, is_turn
from ctxcli.input.batch import Source, each
from ctxcli.replaying.retention import NeededFacts, Texts

_SHORTEST_NEED = 8  # characters; a shorter one recurs by chance
_MOST_NEEDS = 4  # of one reply, so that a new file does not outweigh many steps


def cases(transcript: Transcript) -> Iterator[dict[str, Any]]:
    """Yield a line of the set for each context of the conversation."""
    for number, steps in enumerate(transcript.contexts):
        facts = NeededFacts(steps, Texts())
        needed = facts.each_turn()
        messages: list[dict[str, Any]] = []
        probes, earlier = [], ""
        for index, step in enumerate(steps):
            reused = [fact.text for fact in next(needed)] if is_turn(step) else []
            needs = [text for text in reused if len(text) >= _SHORTEST_NEED and text in earlier]
            if needs and facts.acts(index):
                probes.append({"upto": len(messages), "ask": None, "needs": nlargest(_MOST_NEEDS, needs, key=len)})
            messages += (added := [_as_chat(message) for message in step.messages])
            earlier += text_of(added)
        if probes:
            yield {"id": f"{transcript.id}#{number}", "messages": messages, "probes": probes}


def _as_chat(message: Message) -> dict[str, Any]:
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.calls
    ]
    time = message.log.timestamp and datetime.fromtimestamp(message.log.timestamp, UTC).isoformat()
    optional = {"tool_calls": calls, "tool_call_id": message.call_id, "timestamp": time}
    return {"role": message.role, "content": message.text} | {key: value for key, value in optional.items() if value}


def _lines(transcript: Transcript) -> str:
    return "".join(f"{json.dumps(case)}\n" for case in cases(transcript))


if __name__ == "__main__":
    sys.stdout.writelines(each(_lines, Source(tuple(sys.argv[1:]), jobs=1), lambda warning: None))
