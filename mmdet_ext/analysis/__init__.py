"""Comparing with stock, explaining a config, and the experiments of the papers."""
