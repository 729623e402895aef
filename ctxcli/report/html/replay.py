"""The page of `ctx replay`."""

from collections.abc import Sequence
from pathlib import Path

from ctxcli.core.transcript import Json
from ctxcli.replaying.recommendation import expense
from ctxcli.replaying.recording import Recording
from ctxcli.replaying.result import CAVEAT, Replay
from ctxcli.replaying.rows import Row
from ctxcli.report import replay_details, replay_words
from ctxcli.report.figures import decimals
from ctxcli.report.html.page import packed, write_page
from ctxcli.report.replay import cells, legend, lines_of
from ctxcli.report.safe import printable

# These come first, as a narrow screen shows no more.
_DECIDING = ("", "strategy", "cuts", ">budget", ">vs none", ">facts kept", ">user kept", ">net cost", ">cost")


def write_replay_page(path: Path, result: Replay, recordings: Sequence[Recording], warnings: Sequence[str]) -> None:
    conversations = packed(map(_conversation, recordings))
    shown, lines = recordings[: len(conversations)], lines_of(result)
    best, keys = result.recommendation.within_budget, {one.key for one in shown}
    table = [_line(result, line) for line in lines]
    labels = [replay_words.short_label(row, result) for row in result.rows]
    write_page(
        path,
        "replay",
        warnings,
        charts=True,
        result=result,
        words=replay_words,
        details=replay_details,
        row_of=Row,
        caveat=CAVEAT,
        shown=shown,
        labels=labels,
        table=table,
        legend=legend(result, lines, list(table[0]["cells"])),
        forgotten=[(at, lost) for at, one in enumerate(shown) for lost in one.rows[best or 0].row.lost],
        data={
            "best": best or 0,
            "lines": table,
            "labels": labels,
            "budgets": [row.max_tokens for row in result.rows],
            "spent": _spent_column(result, table[0]["cells"]),
            "kept": ">facts kept" if result.rows[0].facts_needed else ">user kept",
            "lost": [[len(played.row.lost) for played in one.rows] for one in shown],
            "lostElsewhere": [
                sum(one.lost[index] for one in result.figures if one.key not in keys) for index in range(len(labels))
            ],
            "conversations": conversations,
        },
    )


def _spent_column(result: Replay, columns: dict[str, str]) -> str:
    return ">sent" if not result.recommendation.priced else ">net cost" if ">net cost" in columns else ">cost"


def _line(result: Replay, line: list[int]) -> Json:
    """A line of the table, which is also a point of the chart."""
    row, advice, texts = result.rows[line[0]], result.recommendation, cells(result, line)
    return {
        "rows": line,
        "cells": {name: texts[name] for name in _DECIDING if name in texts} | texts,
        "symbol": "■" if not row.trims else "◆" if row.stable else "●",
        "rank": "best" if advice.best in line else "unbeaten" if line[0] in advice.unbeaten else "beaten",
        "spent": expense(result.rows)(row),
        "kept": row.user_kept if row.retention is None else row.retention,
    }


def _conversation(one: Recording) -> Json:
    costs = sorted(cost for cost in one.rows[0].costs if cost)
    return {
        "lines": list(map(printable, one.lines)),
        "texts": list(one.texts),
        "messages": list(map(tuple, one.messages)),
        "changes": [(*map(printable, words), messages) for *words, messages in one.changes],
        "quotes": {str(line): text for line, text in one.quotes.items() if text is not None},
        "contexts": one.contexts,
        "turns": list(map(tuple, one.turns)),
        "places": decimals(costs[len(costs) // 2] if costs else 0),
        "rows": [
            {
                "tokens": played.tokens,
                "costs": played.costs,
                "sampled": played.row.sampled,
                "requests": {str(turn): tuple(request) for turn, request in requests.items()},
                "lost": [
                    (lost.turn, printable(lost.fact), printable(lost.question), lost.source_message, lost.stage)
                    for lost in played.row.lost
                ],
            }
            for played, requests in zip(one.rows, one.requests, strict=True)
        ],
    }
