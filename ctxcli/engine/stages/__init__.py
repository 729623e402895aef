"""One stage per file. A stage looks at a view and returns edits; only the pipeline applies them."""
