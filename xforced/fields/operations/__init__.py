"""What is done to a whole labelled field."""
