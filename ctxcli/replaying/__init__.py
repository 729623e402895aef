"""Plays logs turn by turn through a trim, and measures it. This is the only code that may see later turns."""
