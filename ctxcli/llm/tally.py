"""What a run would spend, found by a dry run."""

from dataclasses import dataclass, field

from ctxcli.usage import Usage


@dataclass
class Tally:
    """The distinct calls that are not yet cached. Tokens are estimates, since no reply has been seen."""

    expected: dict[str, tuple[Usage, float | None]] = field(default_factory=dict)  # usage and dollars, by cache key

    def merge(self, other: "Tally") -> None:
        """Add what a worker process tallied on its own copy."""
        self.expected.update(other.expected)

    @property
    def calls(self) -> int:
        return len(self.expected)

    @property
    def input_tokens(self) -> int:
        return sum(usage.input_tokens for usage, _ in self.expected.values())

    @property
    def output_tokens(self) -> int:
        return sum(usage.output_tokens for usage, _ in self.expected.values())

    @property
    def cost_usd(self) -> float | None:
        """None where a model's price is unknown."""
        costs = [cost for _, cost in self.expected.values()]
        return None if None in costs else sum(filter(None, costs))
