"""Count, trim and replay LLM conversation logs."""
