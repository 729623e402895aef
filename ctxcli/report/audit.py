"""An audit on one screen: what was spent, what was avoidable, and what each tool's results cost."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ctxcli.audit.result import Audit, Finding, FindingKind
from ctxcli.report.figures import counted, decimals, money, number, percent, short
from ctxcli.report.safe import excerpt, printable, tail
from ctxcli.report.terminal import labelled, table
from ctxcli.report.wording import cost_line, split_line, tokens_line

TITLES: dict[FindingKind, tuple[str, str]] = {  # what happened, and what is counted
    "cache-expired": ("The cache expired while idle", "request"),
    "prefix-changed": ("The start of the request changed, which lost the cache", "request"),
    "model-switched": ("The model changed, which lost the cache", "request"),
    "cache-missed": ("The cache missed, with no cause in the log", "request"),
    "cache-unused": ("Caching was not turned on", "conversation"),
    "repeated-result": ("A result was fetched again unchanged", "result"),
    "large-result": ("A result was very large", "result"),
    "unused-tools": ("Tools were defined and never called", "tool"),
}
_MOST_TOOLS, _SMALLEST_SHARE = 5, 0.005
_ID_CHARS = 36  # a whole UUID, which --id takes


def print_audit(out: Console, audit: Audit, replay_command: str) -> None:
    totals, findings = audit.totals, audit.findings
    title = counted(totals.conversations, "conversation")
    out.print(Text.assemble((title, "bold"), f": {counted(totals.turns, 'request')}, {tokens_line(totals)}"))
    if not totals.turns:
        return
    spent, places = totals.priced_usd, decimals(totals.priced_usd)
    avoidable = f"{money(audit.avoidable_usd, places)} ({percent(audit.avoidable_usd, spent)})"
    if unexplained := sum(finding.cost_usd for finding in findings if finding.kind == "cache-missed"):
        avoidable = f"up to {avoidable}, of which {money(unexplained, places)} has no cause in the log"
    summary = {
        "Cost": cost_line(totals),
        "Spent on": split_line(totals.cost),
        "Avoidable": avoidable
        if findings
        else "nothing found"
        if spent
        else "unknown without prices" * bool(totals.unpriced),
        "Basis": "where the log records no usage, it is counted and the cache is simulated" * bool(totals.estimated),
    }
    out.print(labelled(summary))
    if findings:
        out.print()
        out.print(_findings(findings, spent, named=totals.conversations > 1))
    if tools := [tool for tool in audit.tools if tool.cost_usd > spent * _SMALLEST_SHARE][:_MOST_TOOLS]:
        made = table("Results of", ">Calls", ">Tokens", ">Cost in context", ">Share")
        for tool in tools:
            cost = money(tool.cost_usd, places), percent(tool.cost_usd, spent)
            made.add_row(excerpt(tool.name, 40), number(tool.calls), short(tool.tokens), *cost)
        out.print()
        out.print(made)
        if rest := audit.tools[len(tools) :]:
            others = money(sum(tool.cost_usd for tool in rest), places)
            out.print(f"and {len(rest):,} more, at {others}. --json lists all.", style="dim")
    out.print(f"\nTo see what trimming would save: {printable(replay_command)}", soft_wrap=True)


def _findings(findings: list[Finding], spent: float, named: bool) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(justify="right", no_wrap=True, style="bold")
    grid.add_column(overflow="fold")
    for finding in findings:
        (title, noun), example = TITLES[finding.kind], finding.examples[0]
        place = f"{tail(example.conversation, _ID_CHARS)}, turn" if named else "Turn"
        lines = [
            Text.assemble((title, "bold"), f": {counted(finding.count, noun)}, {percent(finding.cost_usd, spent)}"),
            Text(f"{place} {example.turn}: {printable(example.detail)}", "dim"),
            Text(printable(finding.fix)),
        ]
        places = decimals(spent) if finding.cost_usd >= 10 ** -decimals(spent) else None
        grid.add_row(money(finding.cost_usd, places), Text("\n").join(lines))
    return grid
