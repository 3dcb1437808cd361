"""The methods that are fitted anew for every relabelling."""
