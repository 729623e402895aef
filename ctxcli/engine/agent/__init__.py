"""What ctx knows about agents: their tools, what they have done, and how much each step is still needed."""
