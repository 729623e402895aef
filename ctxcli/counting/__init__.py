"""What each turn of a conversation sent and cost."""

from ctxcli.counting.conversation import count_transcript, total_transcript
from ctxcli.counting.result import Count, Totals, Turn

__all__ = ["Count", "Totals", "Turn", "count_transcript", "total_transcript"]
