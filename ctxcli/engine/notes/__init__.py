"""Writes notes that only quote: splits text into sentences and records, then searches, scores and chooses them."""
