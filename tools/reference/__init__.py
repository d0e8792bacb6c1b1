"""``python -m tools.reference`` writes docs/reference.md from the code. It is not installed."""
