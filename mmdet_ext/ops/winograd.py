"""A 3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), on the CPU.

The output is cut into tiles of 4x4 cells, each of which depends on a patch of 6x6 input cells.
After a linear transform of patches and kernels, the convolution is 36 matrix products over the
channels: 2.25 multiplications for each output and pair of channels, in place of 9.

Shapes: T tiles, C input channels, K output channels. Maps are read as rows, one for each cell.
"""

import math
import threading
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from mmdet_ext.ops.tiling import PATCH, TILE, Band, Squares, cut_into_bands

POSITIONS = PATCH * PATCH
# Where the polynomials are evaluated, beside infinity. With the usual 0, ±1, ±2 the rounding error
# is several times as large.
POINTS = (0, 2 / 3, -2 / 3, 3 / 2, -3 / 2)
BAND_BYTES = 12 << 20  # of a band's transformed patches, so that they stay in the CPU's cache


class _Transforms(NamedTuple):
    patch: Tensor  # (36, 36)
    kernel: Tensor  # (36, 9)
    tile: Tensor  # (36, 16); its transpose turns the 36 products into a tile


@lru_cache
@torch.inference_mode(False)
def _transforms(dtype: torch.dtype) -> _Transforms:
    def evaluation(num_coefficients: int) -> Tensor:
        """The matrix that evaluates a polynomial at the points, and at infinity."""
        at_points = [[point**power for power in range(num_coefficients)] for point in POINTS]
        at_infinity = [0] * (num_coefficients - 1) + [1]
        return torch.tensor([*at_points, at_infinity], dtype=torch.float64, device="cpu")

    def on_both_axes(matrix: Tensor) -> Tensor:
        return torch.kron(matrix.contiguous(), matrix.contiguous()).to(dtype)

    return _Transforms(
        patch=on_both_axes(evaluation(PATCH).inverse().T),
        kernel=on_both_axes(evaluation(3)),
        tile=on_both_axes(evaluation(TILE)),
    )


_thread_state = threading.local()


@torch.inference_mode(False)
def _scratch(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Memory that holds until this thread's next call. Fresh pages cost more than a transform."""
    num_bytes = math.prod(shape) * dtype.itemsize
    if len(getattr(_thread_state, "scratch", ())) < num_bytes:
        _thread_state.scratch = torch.empty(num_bytes, dtype=torch.uint8, device="cpu")
    return _thread_state.scratch[:num_bytes].view(dtype).view(shape)


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right`` by oneDNN, the library of torch's own convolutions, which takes only fp32.

    torch would use MKL, which leaves AVX-512 unused on AMD's processors and so takes twice as long.
    """
    if left.dtype != torch.float32:
        return left @ right
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


def _bands_of(feat: Tensor, weight: Tensor) -> list[Band]:
    num_imgs, _, height, width = feat.shape
    tile_bytes = POSITIONS * max(weight.shape[:2]) * feat.element_size()
    return cut_into_bands(num_imgs, height, width, max(BAND_BYTES // tile_bytes, 1))


def _as_rows(feat: Tensor) -> Tensor:
    """(B * H * W, C), contiguous. A view, if the map is channels-last."""
    return feat.permute(0, 2, 3, 1).contiguous().view(-1, feat.shape[1])


def _new_map(like: Tensor, channels: int) -> Tensor:
    num_imgs, _, height, width = like.shape
    shape = (num_imgs, channels, height, width)
    return torch.empty(shape, dtype=like.dtype, device="cpu", memory_format=torch.channels_last)


def _transform_squares(rows: Tensor, squares: Squares, matrix: Tensor) -> Tensor:
    """Gather patches or tiles from rows (cells, C), and apply their transform: (36, T, C)."""
    channels = rows.shape[1]
    gathered = _scratch((len(squares.row_inds), channels), rows.dtype)
    torch.index_select(rows, 0, squares.row_inds, out=gathered)
    gathered.index_fill_(0, squares.off_map_inds, 0)
    return _matmul(matrix, gathered.view(matrix.shape[1], -1)).view(POSITIONS, -1, channels)


def _transform_kernels(weight: Tensor, matrix: Tensor) -> Tensor:
    """From (M, N, 3, 3) to (36, M, N), for products that take M channels to N."""
    taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
    return _matmul(matrix, taps).view(POSITIONS, *weight.shape[:2])


def _write_band(out_rows: Tensor, band: Band, patches: Tensor, kernels: Tensor) -> None:
    """Write a band's rows of the output, from its patches (36, T, C) and the kernels (36, C, K)."""
    channels = kernels.shape[2]
    products = _scratch((POSITIONS, patches.shape[1], channels), patches.dtype)
    for product, patch, kernel in zip(products, patches, kernels, strict=True):
        product.copy_(_matmul(patch, kernel))
    tiles = _matmul(_transforms(patches.dtype).tile.T, products.view(POSITIONS, -1))
    torch.index_select(tiles.view(-1, channels), 0, band.tile_positions, out=out_rows[band.rows])


def _add_kernel_grads(grad_kernels: Tensor, grad_patches: Tensor, tiles: Tensor) -> None:
    """Add a band's share (36, K, C), from its patches (36, T, K) and its tiles (36, T, C)."""
    for total, grad_patch, tile in zip(grad_kernels, grad_patches, tiles, strict=True):
        total.add_(_matmul(grad_patch.T, tile))


class _WinogradConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feat: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(feat, weight)
        transforms = _transforms(feat.dtype)
        rows = _as_rows(feat)
        kernels = _transform_kernels(weight.transpose(0, 1), transforms.kernel)
        output = _new_map(feat, weight.shape[0])
        out_rows = _as_rows(output)
        for band in _bands_of(feat, weight):
            patches = _transform_squares(rows, band.patches, transforms.patch)
            _write_band(out_rows, band, patches, kernels)
            del patches  # so that the next band's take the same pages
            if bias is not None:
                out_rows[band.rows].add_(bias)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        feat, weight = ctx.saved_tensors
        for_feat, for_weight, for_bias = ctx.needs_input_grad
        grad_rows = _as_rows(grad_output)
        grad_bias = grad_rows.sum(0) if for_bias else None
        if torch.is_grad_enabled():  # a second derivative is wanted, which torch's kernels have
            return (
                conv2d_input(feat.shape, weight, grad_output, padding=1),
                conv2d_weight(feat, weight.shape, grad_output, padding=1),
                grad_bias,
            )

        # The input's gradient is the output's, convolved with the flipped kernels. The weight's is
        # the derivative of that convolution by its kernels, taken against the input. So one
        # transform of the output's gradient serves both.
        transforms = _transforms(feat.dtype)
        flipping_transform = transforms.kernel.flip(1)
        grad_feat = grad_weight = None
        if for_feat:
            kernels = _transform_kernels(weight, flipping_transform)
            grad_feat = _new_map(feat, feat.shape[1])
        if for_weight:
            rows = _as_rows(feat)
            grad_kernels = weight.new_zeros(POSITIONS, *weight.shape[:2])
        for band in _bands_of(feat, weight):
            patches = _transform_squares(grad_rows, band.patches, transforms.patch)
            if grad_feat is not None:
                _write_band(_as_rows(grad_feat), band, patches, kernels)
            if for_weight:
                tiles = _transform_squares(rows, band.tiles, transforms.tile)
                _add_kernel_grads(grad_kernels, patches, tiles)
                del tiles
            del patches
        if for_weight:
            taps = _matmul(flipping_transform.T, grad_kernels.view(POSITIONS, -1))
            grad_weight = taps.view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)
        return grad_feat, grad_weight, grad_bias


def winograd_conv2d(feat: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.conv2d(feat, weight, bias, padding=1)`` for a 3x3 kernel, on the CPU.

    Args:
        feat: (B, C, H, W), not empty; fastest if channels-last.
        weight: (K, C, 3, 3).
        bias: (K,).

    Returns:
        (B, K, H, W), channels-last. In fp32 it differs from the direct sum by about 1e-6 of the
        largest value.
    """
    return _WinogradConv.apply(feat, weight, bias)
