"""ATSSAssigner.assign beside stock's: one part of a training step."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import torch
from mmdet.models.task_modules import ATSSAssigner as StockAssigner
from mmdet.registry import TASK_UTILS
from mmengine.structures import InstanceData

from benchmarks.measure import compare
from benchmarks.report import Rows, run_table
from benchmarks.scenes import Scene, anchors, random_scene, read_scenes

SHAPES = [(800, 1344), (1344, 800), (768, 1344), (800, 1312), (1312, 800), (800, 1280)]
MANY_SHAPES = [(32 * down, 32 * across) for down in range(15, 30) for across in range(20, 40)]


class Case(NamedTuple):
    name: str
    scenes: list[Scene]
    settings: dict = {"topk": 9}  # noqa: RUF012
    per_cell: int = 1
    border: bool = False
    with_stock: bool = True


def made_up(count: int, shapes: list[tuple[int, int]] = SHAPES) -> list[Scene]:
    return [random_scene(shape, count, seed) for seed, shape in enumerate(shapes)]


def cases(data: Path) -> Iterator[Case]:
    if data.exists():
        coco = [
            scene.fitted() for scene in read_scenes(data / "coco/instances_val2017_subset.json")
        ]
        trees = max(read_scenes(data / "dense/trees.json"), key=lambda scene: len(scene.boxes))
        crowded = [scene for scene in coco if len(scene.crowds)]
        yield Case("COCO's mix", coco)
        yield Case("574 tree crowns", [trees.resized(shape) for shape in SHAPES])
        yield Case("COCO's images with crowds, ignored", crowded, dict(topk=9, ignore_iof_thr=0.5))
        yield Case("COCO's mix, k = 3", coco[:100], dict(topk=3))
        yield Case("COCO's mix, k = 19", coco[:100], dict(topk=19))
        yield Case("COCO's mix, nine anchors, k = 81", coco[:30], dict(topk=81), per_cell=9)
        yield Case("COCO's mix, nine anchors, no grid", coco[:30], per_cell=9, border=True)
    yield Case("100 boxes", made_up(100, SHAPES * 2))
    yield Case("1,000 boxes", made_up(1000), with_stock=False)
    yield Case("10,000 boxes", made_up(10_000), with_stock=False)
    yield Case("5,000 boxes, 320 x 320", made_up(5000, [(320, 320)]))
    yield Case("20 boxes, 3,000 x 4,000", made_up(20, [(3000, 4000), (4000, 3000)]))
    yield Case("8 boxes, 300 shapes", made_up(8, MANY_SHAPES))
    yield Case("1 box", made_up(1, SHAPES * 20))
    yield Case("1 box, 128 x 128", made_up(1, [(128, 128), (128, 160), (160, 128)] * 200))
    yield Case("No box, 128 x 128", made_up(0, [(128, 128), (128, 160), (160, 128)] * 200))


def calls(case: Case, device: str) -> list[tuple]:
    @cache
    def priors(shape: tuple[int, int]) -> tuple[InstanceData, list[int]]:
        levels = anchors(shape, case.per_cell, device)
        if case.border:  # as allowed_border=0 leaves them
            limit = torch.tensor(shape[::-1], device=device)
            levels = [a[((a[:, :2] >= 0) & (a[:, 2:] < limit)).all(1)] for a in levels]
        return InstanceData(priors=torch.cat(levels)), [len(level) for level in levels]

    return [(*priors(s.padded), s.truth(device), s.ignore(device)) for s in case.scenes]


def assign_all(assigner: object, arguments: list[tuple]) -> None:
    for call in arguments:
        assigner.assign(*call)


def measure(case: Case, device: str) -> dict:
    ours = TASK_UTILS.build(dict(type="ATSSAssigner", **case.settings))
    assigners = [ours, StockAssigner(**case.settings)][: 1 + case.with_stock]
    arguments = calls(case, device)
    largest = max(arguments, key=lambda call: len(call[0]) * (1 + len(call[2])))
    works, warm = (
        [partial(assign_all, assigner, some) for assigner in assigners]
        for some in (arguments, [largest])
    )
    works[0]()  # so that the priors it remembers do not count as the memory of a call
    ours.assign(*largest)
    row = compare(works, device, 5, warm, calls=len(arguments))
    if ours.routes:
        row["Fast path, %"] = 100 * (1 - ours.routes["search"] / ours.routes.total())
    return row


def rows(data: Path, device: str) -> Rows:
    return ((case.name, partial(measure, case, device)) for case in cases(data))


if __name__ == "__main__":
    run_table("assigner", rows)
