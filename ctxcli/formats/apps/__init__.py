"""Programs' own logs and exports, each converted to the messages of an API."""
