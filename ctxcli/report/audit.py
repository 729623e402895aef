"""The report of `ctx audit`: one summary in words, shown in the terminal or as a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ctxcli.audit.result import Audit, Change, Finding, FindingKind, ToolCost
from ctxcli.core.transcript import Heading
from ctxcli.pricing.rates import Cost
from ctxcli.report.figures import counted, decimals, excerpt, money, number, percent, printable, short, tail
from ctxcli.report.terminal import labelled, table
from ctxcli.report.wording import cost_line, name_of, split_line, tokens_line

_KINDS: dict[FindingKind, tuple[str, str]] = {  # what happened, and what is counted
    "cache-expired": ("The cache expired while idle", "request"),
    "prefix-changed": ("The start of the request changed, which lost the cache", "request"),
    "model-switched": ("The model changed, which lost the cache", "request"),
    "cache-split": ("Requests seem to have gone to several caches", "request"),
    "results-cleared": ("The application seems to have cleared old tool results", "request"),
    "reasoning-dropped": ("Dropped reasoning lost the cache", "request"),
    "cache-missed": ("The cache missed, with no cause in the log", "request"),
    "cache-unused": ("Caching was not turned on", "conversation"),
    "repeated-result": ("A result was fetched again unchanged", "result"),
    "large-result": ("A result was very large", "result"),
    "unused-tools": ("Tools were defined and never called", "tool"),
}
_MOST_TOOLS, _SMALLEST_SHARE = 5, 0.005  # in the terminal


class Entry(NamedTuple):
    """A change, or waste that no change avoids."""

    dollars: float
    amount: str
    share: str  # of the cost
    title: str
    lines: list[str]
    examples: list[str]  # the costliest first


@dataclass(frozen=True)
class AuditSummary:
    size: str
    tokens: str
    cost: Cost
    cost_line: str
    avoidable: str  # the sum alone; empty if there is none
    verdict: str
    basis: str
    changes: list[Entry]
    other_waste: list[Entry]
    tools: list[ToolCost]
    replay_command: str  # empty where there is nothing to replay


def summary_of(audit: Audit, replay_command: str) -> AuditSummary:
    totals, changes = audit.totals, audit.changes
    wording, spent = _Wording(totals.priced_usd, named=totals.conversations > 1), totals.priced_usd
    avoidable = wording.amount(audit.avoidable_usd) if changes else ""
    verdict = "nothing found" if spent else "unknown without prices" if totals.unpriced else ""
    if changes:
        verdict = f"{avoidable} ({percent(audit.avoidable_usd, spent)})"
    if audit.trimming and len(changes) > 1:
        verdict = f"at least {verdict}; trimming and the other changes overlap, so they do not add up"
    return AuditSummary(
        size=f"{counted(totals.conversations, 'conversation')}, {counted(totals.turns, 'request')}",
        tokens=tokens_line(totals),
        cost=totals.cost,
        cost_line=cost_line(totals),
        avoidable=avoidable,
        verdict=verdict,
        basis="where the log lacks them, tokens are counted and the cache is simulated" * bool(totals.estimated),
        changes=list(map(wording.change, changes)),
        other_waste=[wording.waste(finding) for finding in audit.findings if not finding.saving_usd],
        tools=audit.tools,
        replay_command=replay_command if totals.turns else "",
    )


class _Wording(NamedTuple):
    spent: float
    named: bool  # there are several conversations, so an example says which it is from

    def amount(self, dollars: float) -> str:
        places = decimals(self.spent)
        return money(dollars, places if decimals(dollars) <= places + 2 else None)

    def change(self, change: Change) -> Entry:
        basis, lines = change.basis, [f"Where: {change.where}."]
        if isinstance(basis, Finding):
            lines[-1] += f" {_happened(basis)}."
            if added := basis.cases.cost_usd - basis.saving_usd:
                lines[-1] += f" The saving is after {self.amount(added)} more in cache writes."
            return self._entry(change.saving_usd, change.change, lines, self._examples(basis))
        kept = f"It keeps {basis.facts_kept:,} of the {counted(basis.facts_needed, 'fact')} that later turns used. "
        sampled = f" It is estimated from {counted(basis.sampled, 'conversation')}." if basis.sampled else ""
        lines.append(f"{kept * bool(basis.facts_needed)}The saving is after fetching again what was cut.{sampled}")
        examples = [f"{_name(basis.best)}: saves {self.amount(basis.best_usd)}"] * self.named
        return self._entry(change.saving_usd, change.change, lines, examples)

    def waste(self, finding: Finding) -> Entry:
        return self._entry(finding.cases.cost_usd, _happened(finding), [finding.advice], self._examples(finding))

    def _entry(self, dollars: float, title: str, lines: list[str], examples: list[str]) -> Entry:
        return Entry(dollars, self.amount(dollars), percent(dollars, self.spent), title, lines, examples)

    def _examples(self, finding: Finding) -> list[str]:
        return [
            f"{_name(one.conversation) + ', turn' if self.named else 'Turn'} {one.turn}: {one.detail}"
            for one in finding.cases.examples
        ]


def _name(heading: Heading) -> str:
    """Runs of one agent begin alike, so a title with no date needs its id too."""
    return name_of(heading) + (f" · {tail(heading.id, 30)}" if heading.title and not heading.started else "")


def _happened(finding: Finding) -> str:
    title, noun = _KINDS[finding.kind]
    return f"{title} ({counted(finding.cases.count, noun)})"


def print_audit(out: Console, summary: AuditSummary) -> None:
    out.print(Text.assemble((summary.size, "bold"), f": {summary.tokens}"))
    if not summary.replay_command:
        return
    rows = {"Cost": summary.cost_line, "Spent on": split_line(summary.cost), "Avoidable": summary.verdict}
    out.print(labelled(rows | {"Basis": summary.basis}))
    for heading, entries in (
        ("What to change", summary.changes),
        ("Paid twice, with no sure fix", summary.other_waste),
    ):
        if entries:
            out.print(f"\n{heading}", style="bold")
            out.print(_entries(entries))
    spent = summary.cost.total
    if tools := [tool for tool in summary.tools if tool.cost_usd > spent * _SMALLEST_SHARE][:_MOST_TOOLS]:
        made = table("Results of", ">Calls", ">Tokens", ">Cost in context", ">Share")
        for tool in tools:
            cost = money(tool.cost_usd, decimals(spent)), percent(tool.cost_usd, spent)
            made.add_row(excerpt(tool.name, 40), number(tool.calls), short(tool.tokens), *cost)
        out.print()
        out.print(made)
        if rest := summary.tools[len(tools) :]:
            others = money(sum(tool.cost_usd for tool in rest), decimals(spent))
            out.print(f"and {len(rest):,} more, at {others}. --json lists all.", style="dim")
    out.print(f"\nTo compare ways of trimming: {printable(summary.replay_command)}", soft_wrap=True)


def _entries(entries: list[Entry]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(justify="right", no_wrap=True, style="bold")
    grid.add_column(overflow="fold")
    for entry in entries:
        lines = [Text(entry.title, "bold"), *(Text(printable(line)) for line in entry.lines)]
        lines += [Text(printable(example), "dim") for example in entry.examples[:1]]
        grid.add_row(entry.amount, Text("\n").join(lines))
    return grid


def write_audit_page(path: Path, summary: AuditSummary, subject: str, warnings: Sequence[str]) -> None:
    from ctxcli.report.html.page import write_page

    write_page(path, "audit", warnings, subject=subject, summary=summary)
