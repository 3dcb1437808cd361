"""Regression, smoothing and gap filling on plain arrays, which the estimators and analyses share."""
