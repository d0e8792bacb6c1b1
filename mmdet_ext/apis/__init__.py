"""What the commands do, for use from Python."""
