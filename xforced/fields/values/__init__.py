"""What a field measures, in which units, and what it can be."""
