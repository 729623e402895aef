"""Replay's speed, and whether its measure of retention ranks the presets as independent probes do.

    python benchmarks/replay.py [LOG...] [--probes FILE]

Each LOG is replayed with no flags and timed against counting it. FILE has a conversation on each line, with `probes`
of `{"upto": messages to keep, "needs": [text that must survive]}`.
"""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ctxcli
from ctxcli.pipeline.strategies import PRESETS
from ctxcli.tokens.tokenizer import BuiltIn

Json = dict[str, Any]
SAMPLE = Path(__file__).parent.parent / "sample_logs" / "support-en.jsonl"
_ITEMS = ("kettle", "lamp", "desk", "router", "blanket", "monitor", "bicycle", "printer", "sofa", "camera")
_TOWNS = ("Leeds", "Porto", "Osaka", "Austin", "Lyon", "Perth", "Bergen")


def made_up_chat(turns: int) -> list[Json]:
    """A support chat in which each reply cites an order from a little earlier."""
    chance, orders = random.Random(0), []
    messages = [{"role": "system", "content": "You are the support assistant of an online shop."}]
    for _ in range(turns):
        orders.append(f"XG{chance.randrange(10**7, 10**8)}")
        item, town, price = chance.choice(_ITEMS), chance.choice(_TOWNS), chance.randrange(20, 900)
        asked = f"I paid ${price} for the {item} in order {orders[-1]}. When does it reach {town}?"
        answered = (
            f"The {item} ships in {chance.randrange(2, 9)} days, together with order {chance.choice(orders[-40:])}."
        )
        messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]
    return messages


def tokenized_once(turns: int = 100) -> Json:
    """The most times that any logged text is tokenized in a replay of every preset, in both modes."""
    messages, seen, tokenize = made_up_chat(turns), Counter[str](), BuiltIn.__call__

    def counting(tokenizer: BuiltIn, texts: Sequence[str]) -> list[int]:
        seen.update(texts)
        return tokenize(tokenizer, texts)

    with patch.object(BuiltIn, "__call__", counting):
        rows = ctxcli.replay(messages, max_tokens=1000)["strategies"]
    return {"rows": len(rows), "times_tokenized": max(seen[message["content"]] for message in messages), "target": 1}


def stable_growth(turns: int = 500, strategy: str | None = None, repeats: int = 3) -> Json:
    """How much longer a stable replay of ten times the turns takes, at a fixed budget."""

    def seconds(messages: list[Json]) -> float:
        start = time.process_time()
        ctxcli.replay(messages, strategy=strategy, max_tokens=2000, stable=True)
        return time.process_time() - start

    seconds(made_up_chat(50))  # loads the tokenizer and the price list
    chats = made_up_chat(turns), made_up_chat(10 * turns)
    timings = [[seconds(chat) for chat in chats] for _ in range(repeats)]
    short, long = map(min, zip(*timings, strict=True))
    return {
        "turns": turns,
        "seconds": round(short, 2),
        "ten_times": round(long, 2),
        "ratio": round(long / short, 1),
        "target": 12,
    }


def against_count(log: Path, repeats: int = 3) -> Json:
    """Processor time of the whole command, start-up and worker processes included."""

    def seconds(command: str) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, "-m", "ctxcli", command, str(log)], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    count, replay = (min(seconds(command) for _ in range(repeats)) for command in ("count", "replay"))
    return {
        "log": log.name,
        "count": round(count, 2),
        "replay": round(replay, 2),
        "ratio": round(replay / count, 1),
        "target": 20,
    }


def ranking(probes: Path, budget: int = 2000) -> list[Json]:
    """For each preset, replay's retention beside the mean share of each probe's needs that `trim` keeps."""
    cases = [json.loads(line) for line in probes.read_bytes().splitlines()]
    cuts = [(case["messages"][: probe["upto"]], probe["needs"]) for case in cases for probe in case["probes"]]
    cuts = [(messages, needs) for messages, needs in cuts if ctxcli.count(messages)["context_tokens"] > budget]
    replayed = ctxcli.replay([case["messages"] for case in cases], max_tokens=budget, stable=False)
    retention = {row["name"]: row["retention"] for row in replayed["strategies"]}

    def kept(name: str, messages: list[Json], needs: list[str]) -> float:
        sent = json.dumps(ctxcli.trim(messages, strategy=name, max_tokens=budget), ensure_ascii=False)
        return statistics.mean(need in sent for need in needs)

    return [
        {"preset": name, "replay": round(100 * retention[name], 1)}
        | {"probes": round(100 * statistics.mean(kept(name, *cut) for cut in cuts), 1)}
        for name in sorted(PRESETS, key=lambda name: -retention[name])
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", metavar="LOG", type=Path, nargs="*", default=[SAMPLE])
    parser.add_argument("--probes", metavar="FILE", type=Path)
    arguments = parser.parse_args()
    print(json.dumps(tokenized_once()), flush=True)
    print(json.dumps(stable_growth()), flush=True)
    for log in arguments.logs:
        print(json.dumps(against_count(log)), flush=True)
    for row in ranking(arguments.probes) if arguments.probes else ():
        print(json.dumps(row))


if __name__ == "__main__":
    main()
