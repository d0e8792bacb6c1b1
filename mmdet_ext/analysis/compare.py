"""Running a few batches through a config's model on our classes and on stock's."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from mmengine import Config
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner, load_checkpoint, set_random_seed
from torch import Tensor
from torch.utils._pytree import tree_flatten

from mmdet_ext.analysis import timing
from mmdet_ext.analysis.twins import build_twins, on_stock
from mmdet_ext.errors import UserError
from mmdet_ext.functional.detections import Detections, disagreements
from mmdet_ext.models.dense.decoding import clip_bboxes
from mmdet_ext.models.unpack import as_detections
from mmdet_ext.registry import name_replaced_types

Batches = list[dict[str, Any]]

TIMED_ROUNDS = 2
ROUNDING_NOISE = 1e-6  # relative; about what fp32 loses in one convolution


class LossComparison(NamedTuple):
    ours: float  # the mean over the batches
    stock: float
    largest_difference: float  # in one batch
    by_rounding: float  # the same between stock and itself, with ROUNDING_NOISE on its input


class OutputComparison(NamedTuple):
    """Of the network's raw outputs, which there are even if it detects nothing."""

    num_values: int
    largest_value: float  # in magnitude
    largest_difference: float


class DetectionComparison(NamedTuple):
    num_detections: int  # of the model that has more
    num_differing: int
    without_score_thr: bool  # whether the threshold was dropped, since nothing passed it


class Cost(NamedTuple):
    """Of one step on one batch."""

    our_seconds: float
    stock_seconds: float
    our_megabytes: float
    stock_megabytes: float


class Comparison(NamedTuple):
    losses: dict[str, LossComparison]
    outputs: OutputComparison
    detections: DetectionComparison
    training_cost: Cost
    prediction_cost: Cost
    device_name: str


def compare_with_stock(config: Config, checkpoint: str | None, num_batches: int) -> Comparison:
    """Compare the results, time and memory of a model on our classes and on stock's.

    Args:
        config: A whole config that stock can build, with or without the plugin's line.
        checkpoint: The weights of both models. Without one, they start as for training.
        num_batches: How many to take from the train and from the test data loader.

    Returns:
        What was measured.
    """
    set_random_seed(0)
    ours, stock = _build_models(config, checkpoint)
    test_batches = _first_batches(config.test_dataloader, num_batches)
    train_batches = _first_batches(config.train_dataloader, num_batches)
    # Prediction comes first, since training moves the statistics of the norms.
    outputs = _compare_outputs(ours, stock, test_batches)
    detections = _compare_detections(ours, stock, test_batches)
    prediction_cost = _cost(_detect, ours, stock, test_batches)
    losses = _compare_losses(ours, stock, train_batches)
    training_cost = _cost(_train, ours, stock, train_batches)
    device_name = timing.device_name(get_device())
    return Comparison(losses, outputs, detections, training_cost, prediction_cost, device_name)


def _build_models(config: Config, checkpoint: str | None) -> tuple[Any, Any]:
    model_cfg = copy.deepcopy(config.model)
    name_replaced_types(model_cfg)  # or a lazy config's model would be stock's both times
    if on_stock(model_cfg) == model_cfg:
        raise UserError(f"{config.filename} names no class that mmdet_ext replaces.")
    ours, stock = build_twins(model_cfg, init_weights=checkpoint is None)
    if checkpoint is not None:
        load_checkpoint(ours, checkpoint, map_location="cpu")
        stock.load_state_dict(ours.state_dict())
    device = get_device()
    return revert_sync_batchnorm(ours).to(device), revert_sync_batchnorm(stock).to(device)


def _first_batches(dataloader_cfg: dict[str, Any], num_batches: int) -> Batches:
    in_this_process = dict(dataloader_cfg, num_workers=0, persistent_workers=False)
    return list(islice(Runner.build_dataloader(in_this_process, seed=0), num_batches))


@torch.no_grad()
def _raw_outputs(model: Any, batch: dict[str, Any]) -> Tensor:
    """All that the network puts out for a batch, in one flat tensor."""
    data = model.data_preprocessor(copy.deepcopy(batch), training=False)
    outputs, _ = tree_flatten(model.eval()(**data, mode="tensor"))
    return torch.cat([output.flatten() for output in outputs if isinstance(output, Tensor)])


@torch.no_grad()
def _detect(model: Any, batches: Batches) -> list[Detections]:
    """The detections in each image, within its edges: stock's corner head leaves boxes outside."""
    model.eval()
    samples = [sample for batch in copy.deepcopy(batches) for sample in model.test_step(batch)]
    for sample in samples:
        img_h, img_w = sample.ori_shape
        found = sample.pred_instances
        limits = found.bboxes.new_tensor([img_w, img_h, img_w, img_h])
        found.bboxes = clip_bboxes(found.bboxes, limits)
    return [as_detections(sample.pred_instances) for sample in samples]


def _with_noise(inputs: Tensor) -> Tensor:
    """The inputs as if rounded differently. The model's own random numbers stay as they are."""
    noise = torch.randn(inputs.shape, generator=torch.Generator().manual_seed(0))
    return inputs * (1 + ROUNDING_NOISE * noise.to(inputs.device))


def _train(model: Any, batches: Batches, noisy: bool = False) -> list[dict[str, float]]:
    """The losses of each batch. The backward pass runs too, unless the input is made noisy."""
    model.train()
    losses_per_batch = []
    for batch in copy.deepcopy(batches):
        set_random_seed(0)  # for samplers, dropout and batch augmentations
        data = model.data_preprocessor(batch, training=True)
        if noisy:
            data["inputs"] = _with_noise(data["inputs"])
        total_loss, losses = model.parse_losses(model(**data, mode="loss"))
        if not noisy:
            total_loss.backward()
            model.zero_grad()
        losses_per_batch.append({name: loss.item() for name, loss in losses.items()})
    return losses_per_batch


def _compare_outputs(ours: Any, stock: Any, batches: Batches) -> OutputComparison:
    our_values = torch.cat([_raw_outputs(ours, batch) for batch in batches])
    stock_values = torch.cat([_raw_outputs(stock, batch) for batch in batches])
    return OutputComparison(
        num_values=len(stock_values),
        largest_value=stock_values.abs().max().item(),
        largest_difference=(our_values - stock_values).abs().max().item(),
    )


def _count_detections(ours: Any, stock: Any, batches: Batches) -> tuple[int, int]:
    """How many detections there are, and how many of them differ."""
    num_detections = 0
    num_differing = 0
    for our_dets, stock_dets in zip(_detect(ours, batches), _detect(stock, batches), strict=True):
        num_detections += max(len(our_dets.scores), len(stock_dets.scores))
        num_differing += disagreements(our_dets, stock_dets)
    return num_detections, num_differing


def _without_score_thr(model: Any) -> Any:
    """A copy of the model that keeps detections of any score."""
    model = copy.deepcopy(model)
    for module in model.modules():
        test_cfg = getattr(module, "test_cfg", None) or {}
        if "score_thr" in test_cfg:
            test_cfg["score_thr"] = 0.0
    return model


def _compare_detections(ours: Any, stock: Any, batches: Batches) -> DetectionComparison:
    num_detections, num_differing = _count_detections(ours, stock, batches)
    found_nothing = num_detections == 0
    if found_nothing:  # as untrained weights do
        num_detections, num_differing = _count_detections(
            _without_score_thr(ours), _without_score_thr(stock), batches
        )
    return DetectionComparison(num_detections, num_differing, without_score_thr=found_nothing)


def _compare_losses(ours: Any, stock: Any, batches: Batches) -> dict[str, LossComparison]:
    our_losses = _train(ours, batches)
    stock_losses = _train(stock, batches)
    noisy_losses = _train(stock, batches, noisy=True)
    comparisons = {}
    for name in stock_losses[0]:
        our_values = torch.tensor([losses[name] for losses in our_losses])
        stock_values = torch.tensor([losses[name] for losses in stock_losses])
        noisy_values = torch.tensor([losses[name] for losses in noisy_losses])
        comparisons[name] = LossComparison(
            ours=our_values.mean().item(),
            stock=stock_values.mean().item(),
            largest_difference=(our_values - stock_values).abs().max().item(),
            by_rounding=(noisy_values - stock_values).abs().max().item(),
        )
    return comparisons


def _cost(step: Callable[[Any, Batches], object], ours: Any, stock: Any, batches: Batches) -> Cost:
    """Time and memory of a step that both models have run before, so that they are warm."""
    device = get_device()
    our_work = partial(step, ours, batches)
    stock_work = partial(step, stock, batches)
    our_seconds, stock_seconds = timing.side_by_side([our_work, stock_work], device, TIMED_ROUNDS)
    return Cost(
        our_seconds=our_seconds / len(batches),
        stock_seconds=stock_seconds / len(batches),
        our_megabytes=timing.peak_megabytes(partial(step, ours, batches[:1]), device),
        stock_megabytes=timing.peak_megabytes(partial(step, stock, batches[:1]), device),
    )
