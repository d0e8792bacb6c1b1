"""`mmdet-ext compare`: a few batches through stock's classes and ours, with the same weights."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.device import get_device
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner, load_checkpoint, set_random_seed

from mmdet_ext.analysis import timing
from mmdet_ext.analysis.twins import on_stock
from mmdet_ext.apis.configs import load_config
from mmdet_ext.cli.console import console, print_table
from mmdet_ext.errors import UserError
from mmdet_ext.functional.detections import SAME_PIXELS, SAME_SCORE, Detections, disagreements
from mmdet_ext.models.unpack import as_detections


def _twins(config: Any, checkpoint: str | None) -> list[Any]:
    settings = on_stock(config.model)
    if settings == config.model:
        raise UserError(f"{config.filename} names no class that mmdet_ext replaces.")
    ours = MODELS.build(config.model)
    try:
        stock = MODELS.build(settings)
    except (TypeError, KeyError, AssertionError) as error:
        raise UserError(f"Stock mmdet cannot build {config.filename}: {error}") from None
    if checkpoint:
        load_checkpoint(ours, checkpoint, "cpu")
    else:
        MMLogger.get_current_instance().setLevel("WARNING")  # it would list every weight
        ours.init_weights()
    stock.load_state_dict(ours.state_dict())
    return [revert_sync_batchnorm(model).to(get_device()) for model in (ours, stock)]


def _detections(model: Any, batches: list[dict]) -> list[Detections]:
    with torch.no_grad():
        samples = [s for batch in copy.deepcopy(batches) for s in model.eval().test_step(batch)]
    return [as_detections(sample.pred_instances) for sample in samples]


def _losses(model: Any, batches: list[dict]) -> list[dict[str, float]]:
    results = []
    for batch in copy.deepcopy(batches):
        set_random_seed(0)  # for samplers, dropout and batch augmentations
        losses = model.train()(**model.data_preprocessor(batch, True), mode="loss")
        total, parts = model.parse_losses(losses)
        total.backward()
        model.zero_grad()
        results.append({name: value.item() for name, value in parts.items()})
    return results


def _measure(step: Callable, models: list[Any], batches: list[dict]) -> tuple[list, list[str]]:
    """Both models' results, and their cells of the table. The first run also warms them up."""
    results: list = []
    device, works = get_device(), [partial(step, model, batches) for model in models]
    megabytes = [timing.peak_megabytes(partial(_keep, work, results), device) for work in works]
    ours, stock = (1000 * time / len(batches) for time in timing.side_by_side(works, device, 2))
    return results, [
        f"{ours:,.0f}",
        f"{stock:,.0f}",
        f"{stock / ours:.2f}",
        *(f"{mb:,.0f}" for mb in megabytes),
    ]


def _keep(work: timing.Work, results: list) -> None:
    results.append(work())


def compare(config_file: str, checkpoint: str | None, batches: int) -> None:
    config = load_config(config_file)
    set_random_seed(0)
    models = _twins(config, checkpoint)

    def some(name: str) -> list[dict]:
        loader = dict(config[f"{name}_dataloader"], num_workers=0, persistent_workers=False)
        return list(islice(Runner.build_dataloader(loader, seed=0), batches))

    # Prediction first: training moves the statistics of the norms.
    found, predicting = _measure(_detections, models, some("test"))
    losses, training = _measure(_losses, models, some("train"))
    rows = []
    for name in losses[1][0]:
        ours, stock = (torch.tensor([batch[name] for batch in side]) for side in losses)
        rows.append(
            (name, f"{ours.mean():.6g}", f"{stock.mean():.6g}", f"{(ours - stock).abs().max():.1e}")
        )
    print_table(["Loss", "Ours", "Stock", "Largest difference"], rows)
    console.print(
        f"{sum(map(disagreements, *found))} of {sum(len(some.scores) for some in found[1]):,} "
        f"detections differ by more than {SAME_PIXELS} pixels or {SAME_SCORE} in score.\n\n"
        f"Whole steps for one batch, on {timing.device_name(get_device())}:"
    )
    print_table(
        ["", "Ours, ms", "Stock, ms", "Times faster", "Ours, MB", "Stock, MB"],
        [("Forward, backward", *training), ("Prediction", *predicting)],
    )
