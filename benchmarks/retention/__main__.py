"""Scores retention on a folder of probes, and refits the classifier and the weights. See training/README.md.

python -m benchmarks.retention score FOLDER --budget 2000 --budget short-chats=400
python -m benchmarks.retention fit FOLDER --budget 2000 --share short-chats=2 --leave-out
python -m benchmarks.retention fit-agents FOLDER --budget 14000 --most 240
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import ctxcli
from benchmarks.retention.probes import Probe, read_set, retention


def score(probes: list[Probe], budget: int, strategy: str = "auto") -> str:
    """Return the percentages kept and misleading, per turn and with stable cuts."""
    settings: dict[str, Any] = {"max_tokens": budget, "model": "gpt-4o", "strategy": strategy}
    turn, stable = (retention(probes, ctxcli.Trimmer(stable=stable, **settings).trim) for stable in (False, True))
    return "per turn {:5.1f} ({:3.1f} mislead)   stable {:5.1f} ({:3.1f} mislead)".format(*turn, *stable)


def by_set(given: list[str]) -> dict[str, float]:
    return {name: float(number) for name, _, number in (text.rpartition("=") for text in given)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retention")
    parser.add_argument("action", choices=["score", "fit", "fit-agents"])
    parser.add_argument("folder", type=Path, help="holds a JSONL file for each set; probes.py has the format")
    parser.add_argument("--budget", action="append", required=True, metavar="[SET=]N", help="a set needs one")
    parser.add_argument("--most", type=int, help="use at most this many probes of a set")
    parser.add_argument("--strategy", default="auto", help="for score")
    parser.add_argument("--share", action="append", default=[], metavar="SET=X", help="how much it counts in the fit")
    parser.add_argument("--leave-out", action="store_true", help="also score each set with weights fitted without it")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    given, paths = by_set(arguments.budget), sorted(arguments.folder.glob("*.jsonl"))
    budgets = {path.stem: int(budget) for path in paths if (budget := given.get(path.stem, given.get("")))}
    sets = {path.stem: read_set(path, arguments.most) for path in paths if path.stem in budgets}
    if not sets:
        parser.error(f"{arguments.folder} holds no set with a budget")
    if arguments.action == "score":
        for name, probes in sets.items():
            print(f"{name:<14} {score(probes, budgets[name], arguments.strategy)}", flush=True)
        return
    from benchmarks.retention.agents import AgentFit  # both need the `bench` extra
    from benchmarks.retention.chats import ChatFit

    fitted = (ChatFit if arguments.action == "fit" else AgentFit)(sets, budgets, by_set(arguments.share))
    fitted.save()
    for name, probes in sets.items() if arguments.leave_out else ():
        with fitted.without(name):
            print(f"{name:<14} left out: {score(probes, budgets[name])}", flush=True)


if __name__ == "__main__":
    main()
