"""mmcv's compiled operators on the simulated GPU, so that stock's heads can be counted.

They do not pass through torch's dispatcher. Each runs on the CPU and counts as one call.
"""

from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F
from mmcv import _ext
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torchvision.ops import sigmoid_focal_loss

from tests.simulated_gpu.tensor import DeviceTensor, is_on_device, unwrap


def patch_mmcv(gpu):
    kernels = {name: getattr(_ext, name) for name in dir(_ext) if "deform_conv" in name}
    kernels["nms"] = _ext.nms
    # mmcv has these two for CUDA alone.
    kernels["sigmoid_focal_loss_forward"] = _focal_forward
    kernels["sigmoid_focal_loss_backward"] = _focal_backward
    return patch.multiple(
        _ext, **{name: partial(_run, gpu, name, kernel) for name, kernel in kernels.items()}
    )


def _run(gpu, name, kernel, /, *args, **kwargs):
    if not any(map(is_on_device, tree_leaves(args))):
        return kernel(*args, **kwargs)
    gpu.tally["calls"] += 1
    if name == "nms":
        gpu.tally["waits"] += 1
    with _disable_current_modes():
        result = kernel(*tree_map(unwrap, args), **tree_map(unwrap, kwargs))
    return tree_map_only(torch.Tensor, DeviceTensor, result)


def _focal_losses(logits, labels, gamma, alpha):
    one_hot = F.one_hot(labels, logits.shape[1] + 1)[:, :-1]
    return sigmoid_focal_loss(logits, one_hot.float(), alpha, gamma)


def _focal_forward(logits, labels, weight, output, gamma, alpha):
    output.copy_(_focal_losses(logits.float(), labels, gamma, alpha))


@torch.enable_grad()
def _focal_backward(logits, labels, weight, output, gamma, alpha):
    logits = logits.detach().float().requires_grad_()
    (gradient,) = torch.autograd.grad(_focal_losses(logits, labels, gamma, alpha).sum(), logits)
    output.copy_(gradient)
