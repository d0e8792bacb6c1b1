"""CentripetalNet: the targets of its maps, and pairing corners into boxes."""
