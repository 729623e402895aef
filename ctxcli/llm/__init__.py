"""Calls to an OpenAI-compatible endpoint: summaries, intent labels and sample answers."""

from ctxcli.llm.answerer import NO_ANSWER, Answerer
from ctxcli.llm.cache import ReplyCache
from ctxcli.llm.client import Client, Tally, connect
from ctxcli.llm.labeller import ModelLabeller
from ctxcli.llm.summarizer import ModelSummarizer

__all__ = ["NO_ANSWER", "Answerer", "Client", "ModelLabeller", "ModelSummarizer", "ReplyCache", "Tally", "connect"]
