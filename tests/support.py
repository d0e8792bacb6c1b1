"""Small builders that several test files share."""

from pathlib import Path

import mmdet
import torch
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.structures import InstanceData

ROOT = Path(__file__).parent.parent
STOCK_CONFIGS = Path(mmdet.__file__).parent / ".mim/configs"


def stock_config(pattern):
    return Config.fromfile(min(STOCK_CONFIGS.glob(pattern)))


def instances(boxes, labels=None):
    boxes = torch.as_tensor(boxes, dtype=torch.float32).view(-1, 4)
    labels = torch.zeros(len(boxes)) if labels is None else torch.as_tensor(labels)
    return InstanceData(bboxes=boxes, labels=labels.long())


def sample(shape, truth, ignore=(), batch_shape=None, **meta):
    """An image's data sample, as the data preprocessor hands it to a head."""
    shapes = dict(img_shape=shape, ori_shape=shape, pad_shape=shape, scale_factor=(1.0, 1.0))
    return DetDataSample(
        metainfo=shapes | dict(batch_input_shape=batch_shape or shape) | meta,
        gt_instances=truth,
        ignored_instances=instances(ignore),
    )


def total(losses):
    """The sum of a loss dict, or of one of its entries."""
    if isinstance(losses, dict):
        return sum(total(value) for name, value in losses.items() if "loss" in name)
    return sum(losses) if isinstance(losses, list) else losses


def assert_same_gradients(ours, stock, tolerance=1e-4):
    """Each parameter's gradient, to a share of its largest value."""
    pairs = zip(ours.named_parameters(), stock.parameters(), strict=True)
    for (name, mine), theirs in pairs:
        assert (mine.grad is None) == (theirs.grad is None), name
        if mine.grad is not None:
            error = (mine.grad.cpu() - theirs.grad).abs().max()
            assert error <= tolerance * theirs.grad.abs().max() + 1e-7, name


def assert_same_losses(ours, stock):
    """The same keys, each with a tensor or with a list that is equal entry by entry."""
    assert list(ours) == list(stock)
    torch.testing.assert_close(ours, stock, rtol=1e-4, atol=1e-6, check_device=False)


def assert_same_detections(ours, stock):
    """The same set of detections; scores that nearly tie may come in either order."""
    mine, theirs = (
        torch.cat([d.bboxes, 100 * d.scores[:, None], d.labels[:, None]], 1).cpu()
        for d in (ours, stock)
    )
    assert mine.shape == theirs.shape
    if len(mine):
        distance = torch.cdist(mine, theirs, p=torch.inf)
        assert max(distance.amin(0).max(), distance.amin(1).max()) < 0.01
    torch.testing.assert_close(ours.scores.cpu(), stock.scores, atol=1e-4, rtol=0)
