"""The page of `ctx audit`."""

from collections.abc import Sequence
from pathlib import Path

from ctxcli.audit.result import Audit
from ctxcli.report.audit import TITLES
from ctxcli.report.html.page import write_page
from ctxcli.report.wording import cost_line


def write_audit_page(path: Path, audit: Audit, replay_command: str, warnings: Sequence[str]) -> None:
    write_page(path, "audit", warnings, audit=audit, titles=TITLES, cost=cost_line(audit.totals), replay=replay_command)
