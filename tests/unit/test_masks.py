"""Mask targets, pasting, the mask data set and the metric."""

import json
import resource
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.evaluation import CocoMetric
from mmdet.models.roi_heads.mask_heads.fcn_mask_head import _do_paste_mask
from mmdet.structures.mask import BitmapMasks

from benchmarks.scenes import random_scene
from mmdet_ext.data import FastCocoMetric, NamedCocoDataset
from mmdet_ext.functional.masks import choose_regions, mask_targets, paste_masks


def test_pasting_equals_mmdets(device):
    chances, boxes = torch.rand(20, 28, 28), random_scene((120, 150), 20).boxes - 10
    expected = _do_paste_mask(chances[:, None], boxes, 100, 130, skip_empty=False)[0]
    ours = paste_masks(chances.to(device), boxes.to(device), (100, 130), 0.5).cpu()
    clear = (expected - 0.5).abs() > 1e-4
    assert torch.equal(ours[clear], (expected >= 0.5)[clear])


def test_targets_equal_mmdets():
    masks, boxes = torch.rand(9, 60, 70) > 0.5, random_scene((60, 70), 9).boxes
    bitmaps = BitmapMasks(masks.byte().numpy(), 60, 70)
    expected = bitmaps.crop_and_resize(boxes.numpy(), (28, 28), np.arange(9)).to_ndarray()
    assert np.array_equal(mask_targets(masks, boxes, 28), expected)


def test_regions_are_true_boxes_and_proposals_that_match():
    boxes = torch.tensor([[0.0, 0, 10, 10], [20, 20, 40, 40]])
    regions, matched = choose_regions(torch.cat([boxes[1:] + 1, boxes + 9]), boxes, 0.5, 9)
    assert sorted(zip(regions[:, 0].tolist(), matched.tolist(), strict=True)) == [
        (0, 0),
        (20, 1),
        (21, 1),
    ]


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux's /proc")
def test_300_masks_in_a_large_image_take_little_memory():
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    before = resident()
    masks = paste_masks(
        torch.ones(300, 28, 28), random_scene((2000, 2000), 300).boxes, (2000, 2000), 0.5
    )
    assert all(mask.any() for mask in masks)
    assert resident() - before < 250e6


@pytest.mark.parametrize("mask", [{}, dict(segmentation=[]), dict(segmentation=[[1, 1, 5, 5]])])
def test_d9_objects_without_masks_are_named(tmp_path, mask):
    box = dict(image_id=1, category_id=1, bbox=[1, 1, 8, 8], area=64)
    coco = dict(
        images=[dict(id=1, file_name="a.jpg", width=20, height=20)],
        categories=[dict(id=1, name="cell")],
        annotations=[
            dict(box, id=1, segmentation=[[1, 1, 9, 1, 9, 9]]),
            dict(box, id=2, iscrowd=1, **mask),
            dict(box, id=7, **mask),
        ],
    )
    (tmp_path / "a.json").write_text(json.dumps(coco))
    with pytest.raises(ValueError, match=r"a\.json.* 1 annotations.*: id 7 in a\.jpg\."):
        NamedCocoDataset(
            ann_file=str(tmp_path / "a.json"),
            data_prefix=dict(img=""),
            pipeline=[dict(type="LoadAnnotations", with_mask=True)],
            metainfo=dict(classes=["cell"]),
        )


def test_labels_follow_the_names(data):
    def labels(classes):
        file = str(data / "exports/roboflow.json")  # its unused root is named "facade" too
        dataset = NamedCocoDataset(
            ann_file=file, data_prefix=dict(img=""), metainfo=dict(classes=classes)
        )
        return [classes[o["bbox_label"]] for o in dataset.get_data_info(0)["instances"]]

    assert labels(["window", "facade"]) == labels(["facade", "window"])
    assert set(labels(["window", "facade"])) == {"window", "facade"}
    with pytest.raises(ValueError, match=r"roboflow\.json has 0 categories named 'Window'"):
        labels(["Window"])


def evaluate(metric_type, path, noise, with_masks):
    """The metric on predictions that are the file's own objects, disturbed by some noise."""
    from pycocotools.coco import COCO

    torch.manual_seed(0)
    coco, metric = COCO(path), metric_type(str(path), ["bbox", "segm"][: 1 + with_masks])
    labels = {id: label for label, id in enumerate(coco.cats)}
    metric.dataset_meta = dict(classes=[category["name"] for category in coco.cats.values()])
    for image in coco.imgs.values():
        objects = coco.imgToAnns[image["id"]][: 100 if noise else None]
        boxes = torch.tensor([o["bbox"] for o in objects]).view(-1, 4)
        boxes = boxes + noise * torch.rand(boxes.shape)
        boxes[:, 2:] += boxes[:, :2]
        found = dict(bboxes=boxes, scores=torch.rand(len(boxes)))
        found["labels"] = torch.tensor([labels[o["category_id"]] for o in objects]).long()
        if with_masks:
            found["masks"] = (
                torch.tensor(np.array([coco.annToMask(o) for o in objects])).bool().roll(1, 1)
            )
        metric.process({}, [dict(img_id=image["id"], ori_shape=(1, 1), pred_instances=found)])
    return metric.evaluate(len(coco.imgs))


@pytest.mark.parametrize(
    ("file", "with_masks"),
    [("coco/instances_val2017_subset.json", False), ("nuclei/annotations/val.json", True)],
)
def test_the_metric_gives_stocks_figures(data, file, with_masks):
    ours, stock = (evaluate(m, data / file, 2, with_masks) for m in (FastCocoMetric, CocoMetric))
    assert 0.1 < stock["coco/bbox_mAP"] < 0.9
    assert ours == stock


def test_d11_a_perfect_prediction_of_crowded_images_scores_1(data):
    assert evaluate(FastCocoMetric, data / "dense/nuclei.json", 0, False)["coco/bbox_mAP"] == 1
