"""The default test, on plain arrays."""
