"""The estimator behind method="unet" and method="driven"."""
