"""Cutting a batch of maps into the tiles and patches of Winograd's convolution.

Maps are read as rows, one for each cell. T is the number of tiles in a band.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

TILE = 4  # the side of an output tile
PATCH = TILE + 2  # and of the input patch that it depends on


class Squares(NamedTuple):
    """The rows that make up T tiles or patches, position after position within the square."""

    row_inds: Tensor  # (side * side * T,); 0 for a cell off the map
    off_map_inds: Tensor  # where those are in ``row_inds``


class Band(NamedTuple):
    """Some whole rows of tiles, which cover one run of a map's rows."""

    patches: Squares
    tiles: Squares
    rows: slice
    tile_positions: Tensor  # where each of those rows is in ``tiles.row_inds``


def count_tiles(num_imgs: int, height: int, width: int) -> int:
    return num_imgs * math.ceil(height / TILE) * math.ceil(width / TILE)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def cut_into_bands(num_imgs: int, height: int, width: int, max_tiles: int) -> list[Band]:
    """Bands of about equal size, with up to ``max_tiles`` tiles or else one row of them."""
    tile_xs = torch.arange(0, width, TILE, device="cpu")
    tile_ys = torch.arange(0, height, TILE, device="cpu")
    tile_rows = torch.cartesian_prod(torch.arange(num_imgs, device="cpu"), tile_ys)
    num_bands = math.ceil(count_tiles(num_imgs, height, width) / max_tiles)

    def squares(img_inds: Tensor, tops: Tensor, steps: range) -> Squares:
        offsets = tops.new_tensor(steps)[:, None]
        ys = (offsets + tops)[:, None, :, None]  # (side, 1, rows of tiles, 1)
        xs = (offsets + tile_xs)[None, :, None, :]  # (1, side, 1, columns of tiles)
        off_map = ((ys < 0) | (ys >= height) | (xs < 0) | (xs >= width)).flatten()
        row_inds = ((img_inds[:, None] * height + ys) * width + xs).flatten()
        return Squares(row_inds.masked_fill_(off_map, 0), off_map.nonzero().view(-1))

    bands = []
    start = 0
    for part in tile_rows.tensor_split(min(num_bands, len(tile_rows))):
        img_inds, tops = part.unbind(1)
        tiles = squares(img_inds, tops, range(TILE))
        # Sorting the tiles' cells by their row puts those off the map last.
        past_the_end = num_imgs * height * width
        order = tiles.row_inds.index_fill(0, tiles.off_map_inds, past_the_end).argsort()
        num_rows = len(order) - len(tiles.off_map_inds)
        patches = squares(img_inds, tops, range(-1, TILE + 1))
        bands.append(Band(patches, tiles, slice(start, start + num_rows), order[:num_rows]))
        start += num_rows
    return bands
