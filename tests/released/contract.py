"""What a program written against ctx can see: flags, JSON fields, exit statuses and Python signatures.

Each function takes `run(*arguments)`, which runs a ctx in the data folder, so `record.py` and the tests describe the
released version and today's in the same way.
"""

import inspect
import json
import re
import shutil
from pathlib import Path

DATA = Path(__file__).parent / "data"
RELEASES = {"0.1.0": DATA, "0.2.0": DATA / "0.2.0"}
COMMANDS = ["", "count", "trim", "replay", "check", "tune", "strategies", "models", "memory show", "memory forget"]
JSON_COMMANDS = [
    "count chat.jsonl --json",
    "count chat.jsonl --total --json",
    "count chat.jsonl --json -m gpt-4o-mini -m claude-haiku-4-5",
    "check chat.jsonl --json --window 300",
    "trim chat.jsonl --max-tokens 800 --output request -m gpt-4o-mini",
    "replay chat.jsonl --json -s auto -s window --max-tokens 600 --lost",
    "count agent.jsonl --json -m claude-haiku-4-5 --cache on",
    "replay chat.jsonl --json -s window --max-tokens 600 --no-stable --turn 20",
    "replay chat.jsonl --json --baseline replay.json",
    "tune chat.jsonl agent.jsonl --json -s window --max-tokens 900 --no-stable --min-retention 0",
    "strategies --json",
    "models gpt-4o-mini --json",
    "models gpt-4o-mini chat.jsonl --json",
    "memory show --memory memory.db --user ann --json",
]
CSV_COMMANDS = ["count chat.jsonl --csv", "replay chat.jsonl --csv -s window --max-tokens 600 --no-stable"]
# What 0.2.0 added.
NEWER_COMMANDS = ["audit", "show", "serve"]
NEWER_JSON_COMMANDS = [
    "count proxy-log --json",
    "count proxy-log --json --by day --by model --by user --by project --by conversation",
    "audit agent.jsonl --json -m claude-haiku-4-5",
    "audit proxy-log --json",
    "replay proxy-log --json -s auto --max-tokens 600",
]
NEWER_CSV_COMMANDS = ["count proxy-log --csv --by day"]


def copy_data(release, folder):
    """Fills a folder with the files of a release: those of 0.1.0, with any that a later one wrote laid over them."""
    shutil.copytree(DATA, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("0.*"))
    if release != "0.1.0":
        shutil.copytree(DATA / release, folder, dirs_exist_ok=True)


def flags(run, command):
    """Each spelling of each option in a command's help, and whether it takes a value."""
    found = {}
    for names, value in re.findall(r"^  (-[\w-]+(?:(?:, | / )-[\w-]+)*)( \S)?", run(*command.split(), "-h").out, re.M):
        found |= dict.fromkeys(re.split(", | / ", names), bool(value))
    return found


def fields(run, command):
    """The path and type of each value that a command prints, such as `.turns[].cost_usd number`."""
    text = run(*command.split()).out.strip()
    found = set()
    while text:
        document, end = json.JSONDecoder().raw_decode(text)
        found.update(_paths(document, ""))
        text = text[end:].lstrip()
    return found


def _paths(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")
    elif value is not None:
        yield f"{path} {'number' if type(value) in (int, float) else type(value).__name__}"


def columns(run, command):
    return run(*command.split()).out.partition("\n")[0].split(",")


def parameters(function):
    """The name, kind and default of each parameter."""
    return [[p.name, p.kind.name, repr(p.default)] for p in inspect.signature(function).parameters.values()]
