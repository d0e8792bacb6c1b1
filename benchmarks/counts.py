"""What each head asks of a GPU, counted on the simulated one. These are counts, and not times."""

from functools import partial
from pathlib import Path

import torch
from mmdet.models.utils import unpack_gt_instances
from mmengine import Config
from torch import nn

from benchmarks.measure import backward, both
from benchmarks.report import ROOT, Rows, run_table
from benchmarks.scenes import map_sizes, random_scene
from mmdet_ext.analysis.timing import Work
from mmdet_ext.analysis.twins import build_twins
from mmdet_ext.functional.masks import paste_masks
from tests.simulated_gpu import SimulatedGPU, simulate_gpu, why_not_simulated

CONFIGS = dict(
    RetinaHead="retinanet/retinanet_r50_fpn_1x_coco.py",
    FCOSHead="fcos/fcos_r50_fpn_1x_coco.py",
    ATSSHead="atss/atss_r50_fpn_1x_coco.py",
    CentripetalHead="centripetalnet/centripetalnet_hourglass104_coco.py",
)
BOXES = 7  # in an image, as in COCO
DENSE_SHAPE = (800, 1344)
CORNER_SHAPE = (127, 127)
# The counts on the device depend on neither of these.
NUM_CLASSES = 4
CORNER_CHANNELS = 8
COLUMNS = dict(calls="calls", waits="waits", uploads="uploads", host_calls="host calls")


def twin_heads(name: str) -> list[nn.Module]:
    """Our head and stock's on the GPU, with the same weights."""
    model = Config.fromfile(ROOT / "configs" / CONFIGS[name]).model
    settings = dict(model.bbox_head, train_cfg=model.get("train_cfg"), test_cfg=model.test_cfg)
    settings["num_classes"] = NUM_CLASSES
    if name == "CentripetalHead":
        settings["in_channels"] = CORNER_CHANNELS
        model.test_cfg.distance_threshold = 0.5  # stock cannot decode without it
    return [head.cuda() for head in build_twins(settings)]


def samples(shape: tuple[int, int], num_imgs: int) -> list:
    scenes = [random_scene(shape, BOXES, seed, NUM_CLASSES) for seed in range(num_imgs)]
    return [scene.sample("cuda", shape) for scene in scenes]


def dense_work(head: nn.Module, training: bool, num_imgs: int, shape: tuple[int, int]) -> Work:
    """From the maps of ``forward``, of which about one score in 100 passes the threshold."""
    torch.manual_seed(0)
    sizes = map_sizes(shape)
    num_priors = head.num_base_priors
    reach = 30 if hasattr(head, "regress_ranges") else 1  # FCOS predicts pixels
    outs = [
        [torch.randn(1, num_priors * head.num_classes, *size) - 5.3 for size in sizes],
        [torch.rand(1, num_priors * 4, *size) * reach for size in sizes],
    ]
    if hasattr(head, "loss_centerness"):
        outs.append([torch.randn(1, 1, *size) for size in sizes])
    outs = [
        [level.cuda().repeat(num_imgs, 1, 1, 1).requires_grad_(training) for level in levels]
        for levels in outs
    ]
    gt_instances, ignored, metas = unpack_gt_instances(samples(shape, num_imgs))
    if training:
        return lambda: backward(head.loss_by_feat(*outs, gt_instances, metas, ignored))
    return partial(head.predict_by_feat, *outs, batch_img_metas=metas, rescale=True)


def corner_work(head: nn.Module, training: bool, num_imgs: int, shape: tuple[int, int]) -> Work:
    """From the backbone's maps, since our head's layers differ from stock's."""
    torch.manual_seed(0)
    size = [(side + 1) // 4 for side in shape]
    feats = [torch.randn(num_imgs, CORNER_CHANNELS, *size) for _ in range(head.num_feat_levels)]
    feats = [feat.cuda().requires_grad_(training) for feat in feats]
    batch = samples(shape, num_imgs)
    if training:
        return lambda: backward(head.loss(feats, batch))
    return partial(head.predict, feats, batch, rescale=True)


def count_head(
    gpu: SimulatedGPU, head: nn.Module, training: bool, num_imgs: int, shape: tuple[int, int]
) -> dict[str, int]:
    make_work = corner_work if hasattr(head, "tl_pool") else dense_work
    work = make_work(head.train(training), training, num_imgs, shape)
    with torch.set_grad_enabled(training):
        work()  # fills the caches
        return gpu.count(work)._asdict()


def head_row(gpu: SimulatedGPU, name: str, training: bool, num_imgs: int) -> dict[str, int]:
    shape = CORNER_SHAPE if name == "CentripetalHead" else DENSE_SHAPE
    sides = [count_head(gpu, head, training, num_imgs, shape) for head in twin_heads(name)]
    row = {}
    for field, column in COLUMNS.items():
        row |= both(column, [counts[field] for counts in sides])
    return row


def masks_row(gpu: SimulatedGPU, num_masks: int) -> dict[str, int]:
    bboxes = random_scene(DENSE_SHAPE, num_masks).boxes.cuda()
    probs = torch.rand(num_masks, 28, 28).cuda()
    counts = gpu.count(partial(paste_masks, probs, bboxes, DENSE_SHAPE, 0.5))
    return {f"Ours, {column}": getattr(counts, field) for field, column in COLUMNS.items()}


def gpu_rows(gpu: SimulatedGPU) -> Rows:
    for training, title in ((True, "loss, backward"), (False, "predict")):
        for name in CONFIGS:
            for num_imgs in (2, 16):
                row = partial(head_row, gpu, name, training, num_imgs)
                yield f"{name}: {title}; batch {num_imgs}", row
    for num_masks in (10, 100):
        yield f"Pasting {num_masks} masks", partial(masks_row, gpu, num_masks)


def rows(data: Path, device: str) -> Rows:
    if device != "cpu" or why_not_simulated():  # on a real GPU the other tables count
        return
    with simulate_gpu() as gpu:
        yield from gpu_rows(gpu)


if __name__ == "__main__":
    run_table("counts", rows, digits=6)
