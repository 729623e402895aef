"""Plays logs turn by turn through the pipeline, and measures it. This is the only code that may see later turns."""

from ctxcli.replay.expectations import Expectation, expectation
from ctxcli.replay.plan import Plan, strategies_named
from ctxcli.replay.result import Replay
from ctxcli.replay.run import replay_transcripts

__all__ = ["Expectation", "Plan", "Replay", "expectation", "replay_transcripts", "strategies_named"]
