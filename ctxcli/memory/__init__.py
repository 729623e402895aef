"""What is known of each user, kept between conversations in SQLite or Redis."""

from ctxcli.memory.record import Entry
from ctxcli.memory.store import Store, open_store

__all__ = ["Entry", "Store", "open_store"]
