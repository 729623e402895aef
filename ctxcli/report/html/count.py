"""The summary of `ctx count` as a page."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from ctxcli.core.transcript import Json
from ctxcli.counting.result import Count, Shares
from ctxcli.report.count_summary import SHARE_NAMES, Summary, cache_misses, cause_of, facts_of, source_of
from ctxcli.report.figures import decimals, excerpt, signed
from ctxcli.report.html.page import packed, write_page
from ctxcli.report.wording import COST_PARTS, name_of, some


def write_count_page(path: Path, summary: Summary, logs: Sequence[str], warnings: Sequence[str]) -> None:
    """`logs` are the paths that were read, which name the tab unless there is just one conversation."""
    conversations = packed(map(_conversation, summary.costliest))
    names = [name_of(count.heading) for count in summary.costliest[: len(conversations)]]
    files = some([PurePath(log).name or log for log in logs if log != "-"])
    subject = files if files and len(summary.costliest) != 1 else summary.title
    roles = [SHARE_NAMES.get(role, role) for role in Shares._fields]
    data = {"parts": COST_PARTS, "roles": roles, "conversations": conversations}
    write_page(path, "count", warnings, bool(names), subject, summary=summary, names=names, data=data)


def _conversation(count: Count) -> Json:
    window, costs = count.model.max_input, sorted(turn.cost_usd or 0 for turn in count.turns)
    return {
        "window": window if window and window <= 2 * count.peak_tokens else None,  # far above, it flattens the rest
        "places": decimals(costs[len(costs) // 2] if costs else 0),
        "shares": [tuple(turn.shares) for turn in count.turns] or [tuple(count.shares)],
        "turns": [turn.to_json() for turn in count.turns],
        "facts": [fact for fact in facts_of(count).items() if fact[1]],
        "jumps": {str(jump.turn): f"{signed(jump.tokens)}: {cause_of(jump)}" for jump in count.jumps},
        "misses": {str(turn): words for turn, words in cache_misses(count).items()},
        "largest": [(source_of(one), one.tokens, one.turn, excerpt(one.start, 160)) for one in count.largest],
    }
