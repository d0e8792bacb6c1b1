"""Faults that a user can mend. The command line prints their message without a traceback."""


class UserError(Exception):
    """Its message names the cause and the way out."""
