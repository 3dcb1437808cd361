"""From files, objects and summaries to plain arrays of every run."""
