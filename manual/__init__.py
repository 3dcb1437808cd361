"""The tools that fill the manual with its figures and tables."""
