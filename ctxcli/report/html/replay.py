"""The page of `ctx replay`."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from ctxcli.core.transcript import Json
from ctxcli.replaying.play import PlayedConversation
from ctxcli.replaying.result import CAVEAT, Replay
from ctxcli.report.figures import decimals, printable, tail
from ctxcli.report.html.page import packed, write_page
from ctxcli.report.replay_summary import TableLine, summarise
from ctxcli.report.wording import name_of


def write_replay_page(path: Path, result: Replay, logs: Sequence[str], warnings: Sequence[str]) -> None:
    """`logs` are the paths that were read, which the tab's title names."""
    summary, best = summarise(result), result.recommendation.choice or 0
    conversations = packed(map(_conversation, result.kept))
    shown = result.kept[: len(conversations)]
    names = [name_of(one.heading) for one in shown]
    if len(set(names)) < len(names):
        names = [f"{name_of(one.heading)} · {tail(PurePath(one.heading.id).name, 24)}" for one in shown]
    files = ", ".join(PurePath(log).name or log for log in logs if log != "-")
    write_page(
        path,
        "replay",
        warnings,
        charts=True,
        subject=names[0] if result.conversations == 1 else files or f"{result.conversations:,} conversations",
        result=result,
        summary=summary,
        caveat=CAVEAT,
        names=names,
        forgotten=[(at, fact) for at, one in enumerate(shown) for fact in one.played[best].row.lost],
        data={
            "best": best,
            "lines": [_point(result, line) for line in summary.lines],
            "labels": summary.labels,
            "budgets": [row.max_tokens for row in result.rows],
            "priced": result.recommendation.priced,
            "kept": "facts kept" if result.rows[0].facts_needed else "user kept",
            "lost": [[played.row.facts_needed - played.row.facts_kept for played in one.played] for one in shown],
            "lostInAll": [row.facts_needed - row.facts_kept for row in result.rows],
            "conversations": conversations,
        },
    )


def _point(result: Replay, line: TableLine) -> Json:
    """A line of the table, which is also a point of the chart."""
    row, advice = result.rows[line.rows[0]], result.recommendation
    chosen = advice.choice in line.rows
    return line._asdict() | {
        "chosen": chosen,
        "symbol": "■" if not row.trims else "◆" if row.stable else "●",
        "rank": "best" if chosen and advice.worthwhile else "unbeaten" if line.rows[0] in advice.unbeaten else "beaten",
        "spent": advice.spent(row),
        "kept": row.user_kept if row.retention is None else row.retention,
    }


def _conversation(one: PlayedConversation) -> Json:
    recording, costs = one.recording, sorted(cost for cost in one.played[0].costs if cost)
    assert recording
    return {
        "lines": list(map(printable, recording.lines)),
        "texts": list(recording.texts),
        "messages": list(map(tuple, recording.messages)),
        "changes": [(*map(printable, words), messages) for *words, messages in recording.changes],
        "contexts": recording.contexts,
        "turns": list(map(tuple, recording.turns)),
        "places": decimals(costs[len(costs) // 2] if costs else 0),
        "rows": [
            {
                "tokens": played.tokens,
                "costs": played.costs,
                "sampled": played.row.sampled,
                "requests": {str(turn): tuple(request) for turn, request in played.requests.items()},
                "lost": [
                    (lost.turn, lost.source_message, *map(printable, (lost.fact, lost.question, lost.reason)))
                    for lost in played.row.lost
                ],
            }
            for played in one.played
        ],
    }
