"""Search terms, values and cues in English and Chinese text. Every pattern here runs in linear time."""
