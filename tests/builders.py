"""Short ways to write OpenAI chat messages."""

import json
from pathlib import Path

SAMPLES = Path(__file__).parent.parent / "sample_logs"


def system(text, **fields):
    return {"role": "system", "content": text, **fields}


def user(text, **fields):
    return {"role": "user", "content": text, **fields}


def assistant(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def calling(*ids, name="lookup", arguments=None, text=None, **fields):
    function = {"name": name, "arguments": json.dumps(arguments or {})}
    return assistant(text, tool_calls=[{"id": id, "type": "function", "function": function} for id in ids], **fields)


def result(id, text, **fields):
    return {"role": "tool", "tool_call_id": id, "content": text, **fields}


def jsonl(values):
    return "".join(json.dumps(value) + "\n" for value in values)
