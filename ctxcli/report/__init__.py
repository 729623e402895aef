"""Results as tables, charts, CSV and HTML."""
