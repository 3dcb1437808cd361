"""Dates, steps and periods, and means over them."""
