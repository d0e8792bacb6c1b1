"""The registered heads beside stock's, on inputs far from those of COCO's recipes."""

from functools import partial
from pathlib import Path

from benchmarks import corner, dense
from benchmarks.report import Rows, run_table
from benchmarks.scenes import Scene, random_scene

USUAL = (480, 640)
CHANGING = "1 x 480 x 512 to 736, G = 8, C = 80"  # more shapes than a head remembers
NINE_ANCHORS = {
    "bbox_head.anchor_generator": dict(ratios=[0.5, 1, 2], octave_base_scale=4, scales_per_octave=3)
}
# The shape, the images in a batch, the boxes in an image, and the classes.
DENSE = [
    ((96, 128), 1, 1, 1),
    ((240, 320), 16, 15, 3),
    ((320, 480), 1, 12, 1203),
    ((320, 320), 1, 5000, 1),
    ((1536, 2048), 1, 20, 1),
    (USUAL, 2, 0, 80),
]
CORNER = [
    ((63, 63), 1, 1, 1),
    ((63, 63), 16, 3, 3),
    ((127, 191), 1, 12, 1203),
    ((127, 127), 1, 5000, 1),
    ((127, 127), 1, 0, 80),
]


def batch(shape: tuple[int, int], images: int, boxes: int, classes: int) -> tuple[str, list[Scene]]:
    name = f"{images} x {shape[0]:,} x {shape[1]:,}, G = {boxes:,}, C = {classes:,}"
    return name, [random_scene(shape, boxes, seed, classes) for seed in range(images)]


def dense_rows(device: str) -> Rows:
    for family in dense.FAMILIES:
        for case in DENSE:
            name, scenes = batch(*case)
            load = dense.Load(name, scenes, len(scenes), {"bbox_head.num_classes": case[3]})
            yield from dense.part_rows(family, load, device)
        changing = [random_scene((480, 512 + 32 * step), 8, step) for step in range(8)]
        yield from dense.part_rows(family, dense.Load(CHANGING, changing, batch=1), device)
    name, scenes = batch(USUAL, 2, 8, 80)
    crowds = random_scene(USUAL, 3, seed=9).boxes
    scenes = [scene._replace(crowds=crowds) for scene in scenes]
    for family, setting, changes in [
        ("ATSS", "k = 3", {"train_cfg.assigner.topk": 3}),
        ("ATSS", "k = 19", {"train_cfg.assigner.topk": 19}),
        ("ATSS", "nine anchors", NINE_ANCHORS | {"train_cfg.assigner.topk": 81}),
        ("ATSS", "ignore regions", {"train_cfg.assigner.ignore_iof_thr": 0.5}),
        ("RetinaNet", "ignore regions", {"train_cfg.assigner.ignore_iof_thr": 0.5}),
    ]:
        load = dense.Load(f"{name}, {setting}", scenes, 2, changes)
        yield next(iter(dense.part_rows(family, load, device)))  # decoding does not depend on it


def corner_rows(device: str) -> Rows:
    for case in CORNER:
        name, scenes = batch(*case)
        changes = dict(bbox_head=dict(num_classes=case[3], num_feat_levels=1))
        step = partial(corner.step, scenes, changes, device, head_alone=True)
        yield f"CentripetalNet: forward, loss, backward; {name}", partial(step, train=True)
        if case[2] not in (0, 5000):  # prediction does not look at the boxes
            yield f"CentripetalNet: predict; {name}", partial(step, train=False)
    name, scenes = batch((255, 255), 1, 0, 1)
    changes = dict(
        bbox_head=dict(num_classes=1, num_feat_levels=1), test_cfg=dict(corner_topk=1000)
    )
    step = partial(corner.step, scenes, changes, device, train=False, head_alone=True)
    yield f"CentripetalNet: predict; {name}, 1,000 corners", step


def rows(data: Path, device: str) -> Rows:
    return [*dense_rows(device), *corner_rows(device)]


if __name__ == "__main__":
    run_table("wide", rows)
