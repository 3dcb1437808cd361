"""The established methods, one family to a file."""
