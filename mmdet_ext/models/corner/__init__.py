"""CentripetalNet: its head, and the parts that a config picks for it."""
