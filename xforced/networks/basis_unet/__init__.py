"""The default network, in `network`, and its parts."""
