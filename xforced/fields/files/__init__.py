"""Open and join the files of a run."""
