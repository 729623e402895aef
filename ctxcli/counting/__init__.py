"""What each turn of a conversation sent and cost."""
