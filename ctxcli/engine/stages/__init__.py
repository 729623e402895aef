"""The built-in stages. A stage looks at a view and returns edits; only the pipeline applies them."""
