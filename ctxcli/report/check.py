"""The findings of `ctx check`, in the file:line form that editors and CI logs link."""

from collections import Counter
from collections.abc import Iterator

from rich.text import Text

from ctxcli.check import Problem, Verdict
from ctxcli.report.figures import counted, printable

_SHOWN = 3  # of each rule in one conversation
_STYLES = {"error": "bold red", "warning": "yellow"}


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def problem_lines(verdict: Verdict) -> Iterator[Text]:
    seen: Counter[tuple[str, str]] = Counter()
    for problem in verdict.problems:
        seen[kind := (problem.severity, problem.rule)] += 1
        if seen[kind] <= _SHOWN:
            yield Text.assemble(
                (_one_line(_place(verdict, problem)) + ": ", "bold"),
                (f"{problem.severity}: ", _STYLES[problem.severity]),
                _one_line(problem.problem),
                (f" [{problem.rule}]", "dim"),
            )
            yield Text(f"    {problem.fix}", "dim")
    for (severity, rule), count in seen.items():
        if count > _SHOWN:
            more = counted(count - _SHOWN, f"more {rule} {severity}")
            yield Text(f"{_one_line(verdict.id)}: and {more}; --json lists them all", "dim")


def _place(verdict: Verdict, problem: Problem) -> str:
    place = f"{verdict.path}:{problem.line}" if problem.line else verdict.id
    return f"{place}: message {problem.message}" if problem.message else place


class Summary:
    def __init__(self) -> None:
        self.checked = self.rejected = 0
        self._severities: Counter[str] = Counter()
        self._targets: dict[str, None] = {}
        self._unsized: dict[str, None] = {}

    def add(self, verdict: Verdict) -> None:
        self.checked += 1
        self.rejected += not verdict.ok
        self._severities.update(problem.severity for problem in verdict.problems)
        self._targets[f"{verdict.title}, {verdict.model}{' assumed' * verdict.model_assumed}"] = None
        if verdict.max_input is None:
            self._unsized[verdict.model] = None

    def line(self) -> Text:
        if self.checked == 1:
            answer = "The conversation would be " + ("rejected" if self.rejected else "accepted")
        elif self.rejected:
            answer = f"{self.rejected:,} of {self.checked:,} conversations would be rejected"
        else:
            answer = f"All {self.checked:,} conversations would be accepted"
        found = ", ".join(counted(self._severities[name], name) for name in _STYLES if self._severities[name])
        targets = f" ({_one_line('; '.join(self._targets))})" if len(self._targets) <= 2 else ""
        line = Text.assemble(
            (answer, "bold red" if self.rejected else "green"), targets, f": {found}." if found else "."
        )
        if self._unsized:
            models = ", ".join(self._unsized) if len(self._unsized) <= _SHOWN else counted(len(self._unsized), "model")
            line.append(
                f" Size was not tested on {_one_line(models)}: the window is unknown. Give it with --window.", "yellow"
            )
        return line
