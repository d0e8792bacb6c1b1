"""Whole steps of RetinaNet, FCOS and ATSS beside stock's, on COCO's mix of boxes."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.commands import in_project
from benchmarks.dense import FAMILIES, RESNET_18, SHAPE, coco_mix, tree_crowns, twins
from benchmarks.measure import backward, compare, predict, train_step
from benchmarks.report import ROOT, Rows, run_table
from benchmarks.scenes import Scene

CANDIDATES = 300  # entries of an image above score_thr, where a trained head would have them
LIGHT = RESNET_18 | dict.fromkeys(
    ("neck.out_channels", "bbox_head.in_channels", "bbox_head.feat_channels"), 64
)
CLS_LAYERS = ("retina_cls", "conv_cls", "atss_cls")
RESNEXT = {"backbone.type": "ResNeXt", "backbone.groups": 32, "backbone.base_width": 4}


class Case(NamedTuple):
    family: str
    backbone: str
    shape: tuple[int, int] = SHAPE
    batch: int = 2
    changes: dict = {}  # noqa: RUF012
    one_thread: bool = False

    @property
    def name(self) -> str:
        height, width = self.shape
        name = f"{self.family}, {self.backbone}; {self.batch} x {height:,} x {width:,}"
        return f"{name}, one thread" if self.one_thread else name


OTHER_CASES = [
    Case("ATSS", "ResNet-18", (480, 640), changes=RESNET_18),
    Case("ATSS", "ResNet-18, 64 channels", (480, 640), changes=LIGHT),
    Case("ATSS", "ResNet-101", (480, 640), 1, {"backbone.depth": 101}),
    Case("ATSS", "ResNeXt-50", (480, 640), 1, RESNEXT),
    Case("ATSS", "ResNet-50", (320, 320), 1),
    Case("ATSS", "ResNet-50", (320, 320), 8),
    Case("RetinaNet", "ResNet-50", (1600, 1600), 1),
    Case("FCOS", "ResNet-50", (333, 517), 1),
    Case("ATSS", "ResNet-50", (480, 640), 1, one_thread=True),
]


@torch.no_grad()
def make_like_trained(ours: nn.Module, stock: nn.Module, inputs: Tensor) -> None:
    """Open the residual branches, and raise the class bias until ``CANDIDATES`` entries pass."""
    for name, weight in ours.backbone.named_parameters():
        if name.endswith(".weight") and not weight.any():
            weight.fill_(0.2)
    logits = torch.cat([level.flatten() for level in ours.eval()(inputs)[0]])
    kth = logits.topk(CANDIDATES * len(inputs)).values[-1]
    cls_layer = next(m for name, m in ours.bbox_head.named_children() if name in CLS_LAYERS)
    cls_layer.bias += torch.tensor(ours.test_cfg["score_thr"]).logit() - kth
    stock.load_state_dict(ours.state_dict())


def gradient(model: nn.Module, inputs: Tensor, samples: list) -> Tensor:
    backward(model.loss(inputs, samples))
    flat = torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])
    model.zero_grad()
    return flat.double()


def measure(case: Case, scenes: list[Scene], train: bool, device: str) -> dict:
    scenes = [scene.resized(case.shape) for scene in scenes[: case.batch]]
    inputs = torch.randn(len(scenes), 3, *scenes[0].padded, device=device)
    samples = [scene.sample(device, scene.padded) for scene in scenes]
    models = twins(case.family, case.changes, device)
    make_like_trained(*models, inputs)
    step = train_step if train else predict
    works = [partial(step, model.train(train), inputs, samples) for model in models]

    num_threads = torch.get_num_threads()
    torch.set_num_threads(1 if case.one_thread else num_threads)
    row = compare(works, device, rounds=2)
    torch.set_num_threads(num_threads)
    if train and case == Case(case.family, "ResNet-50"):
        for sample in samples:  # off the exact ties, which ours and stock may settle differently
            sample.gt_instances.bboxes += 0.1 * torch.rand_like(sample.gt_instances.bboxes)
        ours, stock = (gradient(model, inputs, samples) for model in models)
        row["Gradient off by"] = float((ours - stock).norm() / stock.norm())
    return row


def whole_command(command: str, device: str) -> dict:
    row = in_project(ROOT / "benchmarks/lsj_project.py", command, device, rounds=1)
    times = {f"{side}, ms": 1000 * row.pop(f"{side}, s") for side in ("Ours", "Stock")}
    return times | row


def rows(data: Path, device: str) -> Rows:
    scenes = coco_mix(data)
    for case in [*(Case(family, "ResNet-50") for family in FAMILIES), *OTHER_CASES]:
        yield f"{case.name}: training", partial(measure, case, scenes, True, device)
        yield f"{case.name}: prediction", partial(measure, case, scenes, False, device)
    crowded = Case("ATSS", "ResNet-18, 64 channels", changes=LIGHT)
    yield (
        f"{crowded.name}, 574 boxes: training",
        partial(measure, crowded, [tree_crowns(data)] * 2, True, device),
    )
    for command in ("mim train", "mim test"):
        yield f"Stock's LSJ config: {command}", partial(whole_command, command, device)


if __name__ == "__main__":
    run_table("whole", rows)
