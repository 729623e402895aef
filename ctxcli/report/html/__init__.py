"""Self-contained pages of charts, for `--html`."""
