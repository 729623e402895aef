"""Formats that are printed back as they came: the providers' APIs and the frameworks' message lists."""
