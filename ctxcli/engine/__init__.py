"""Budgets, strategies, the stage loop, and the only code that applies edits."""
