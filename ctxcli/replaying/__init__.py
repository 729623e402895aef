"""Plays logs turn by turn through the pipeline, and measures it. This is the only code that may see later turns."""

from ctxcli.replaying.expectations import Expectation, expectation
from ctxcli.replaying.plan import Plan, strategies_named
from ctxcli.replaying.result import Replay
from ctxcli.replaying.run import replay_transcripts

__all__ = ["Expectation", "Plan", "Replay", "expectation", "replay_transcripts", "strategies_named"]
