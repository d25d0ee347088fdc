"""Upstream protocols: the adapter contract, what adapters share, and a folder for each."""
