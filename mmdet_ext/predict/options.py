"""The limits of what a prediction may be asked for."""

from numbers import Integral

from mmdet_ext.errors import UserError

NO_TILES = 0  # as the tile's side
MIN_TILE = 32  # pixels


class OptionError(UserError, ValueError):
    """An option of prediction that is out of its range."""


def check_options(score: float | None, tile: int | None, batch_size: int) -> None:
    if score is not None and not 0 <= score <= 1:
        raise OptionError(f"score must be from 0 to 1, not {score!r}.")
    if tile not in (None, NO_TILES) and not (isinstance(tile, Integral) and tile >= MIN_TILE):
        raise OptionError(f"tile must be 0, or a side of at least {MIN_TILE} pixels, not {tile!r}.")
    if batch_size < 1:
        raise OptionError(f"batch_size must be at least 1, not {batch_size!r}.")
