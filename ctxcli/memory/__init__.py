"""What is known of each user, kept between conversations in SQLite or Redis."""

from ctxcli.memory.record import Entry
from ctxcli.memory.store import FACT_DAYS, SUMMARY_DAYS, Store, open_store

__all__ = ["FACT_DAYS", "SUMMARY_DAYS", "Entry", "Store", "open_store"]
