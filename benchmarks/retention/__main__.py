"""Scores retention on a folder of probes, and fits the weights by which notes choose. See docs/strategies.md.

python -m benchmarks.retention score FOLDER --budget 2000 --budget short-chats=400
python -m benchmarks.retention fit FOLDER --budget 2000 --hold-out conversations --hold-out sets
"""

import argparse
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ctxcli
from benchmarks.retention.probes import Probe, read_set, retention
from ctxcli.engine.notes import scoring

_HELD_OUT = 4  # one conversation in this many is kept out of the fit


def score(probes: list[Probe], budget: int, **options: Any) -> float:
    return retention(probes, ctxcli.Trimmer(max_tokens=budget, model="gpt-4o", **options).trim)


def fit(sets: dict[str, list[Probe]], budgets: dict[str, int], held_out: list[str]) -> None:
    """Print the weights, and what they keep of conversations or whole sets when those are left out of the fit."""
    import numpy as np

    from benchmarks.retention import fitting

    choices = {name: fitting.choices_of(probes, budgets[name]) for name, probes in sets.items()}
    names = sorted({name for own in choices.values() for choice in own for row in choice.features for name in row})

    def fitted(chosen: Iterable[list[fitting.Choice]]) -> scoring.Features:
        weights = fitting.fit([fitting.Problem(own, names) for own in chosen if own], np.zeros(len(names)))
        return {name: round(float(weight), 2) for name, weight in zip(names, weights, strict=True)}

    print("WEIGHTS: Features =", fitted(choices.values()), flush=True)
    if "conversations" in held_out:
        scoring.WEIGHTS = fitted([c for c in own if c.conversation % _HELD_OUT != 1] for own in choices.values())
        for name, probes in sets.items():
            unseen = [probe for probe in probes if probe.conversation % _HELD_OUT == 1]
            print(f"{name:<14} {score(unseen, budgets[name]):5.1f} on conversations left out", flush=True)
    for name, probes in sets.items() if "sets" in held_out else ():
        scoring.WEIGHTS = fitted(own for other, own in choices.items() if other != name)
        print(f"{name:<14} {score(probes, budgets[name]):5.1f} with the set left out", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.retention")
    parser.add_argument("action", choices=["score", "fit"])
    parser.add_argument("folder", type=Path, help="holds a JSONL file for each set; probes.py has the format")
    parser.add_argument("--budget", action="append", required=True, metavar="[SET=]N", help="a set needs one")
    parser.add_argument("--most", type=int, help="use at most this many probes of a set")
    parser.add_argument("--strategy", default="auto", help="for score")
    parser.add_argument("--stable", action="store_true", help="for score")
    parser.add_argument("--hold-out", action="append", choices=["conversations", "sets"], default=[], help="for fit")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    given = {name: int(tokens) for name, _, tokens in (budget.rpartition("=") for budget in arguments.budget)}
    paths = sorted(arguments.folder.glob("*.jsonl"))
    budgets = {path.stem: budget for path in paths if (budget := given.get(path.stem, given.get("")))}
    sets = {path.stem: read_set(path, arguments.most) for path in paths if path.stem in budgets}
    if not sets:
        parser.error(f"{arguments.folder} holds no set with a budget")
    if arguments.action == "fit":
        fit(sets, budgets, arguments.hold_out)
        return
    for name, probes in sets.items():
        kept = score(probes, budgets[name], strategy=arguments.strategy, stable=arguments.stable)
        print(f"{name:<14} {kept:5.1f}", flush=True)


if __name__ == "__main__":
    main()
