"""FastCocoMetric beside pycocotools."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_ext.data.source import read_source
from mmdet_ext.evaluation.metric import AP_NAMES
from mmdet_ext.evaluation.results import coco_results
from tests.folders import evaluate, perfect, put, with_stand_in_images


def as_train_and_val(file, root):
    with_stand_in_images(file, root)
    put(root / "val.json", (root / "all.json").read_text("utf-8"))
    return read_source(root).classes


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_the_figures_equal_pycocotools_on_coco(data, tmp_path, kind):
    coco = json.loads((data / "coco/instances_val2017_subset.json").read_text("utf-8"))
    coco["images"] = coco["images"][: 200 if kind == "bbox" else 25]
    ids = [image["id"] for image in coco["images"]]
    coco["annotations"] = [one for one in coco["annotations"] if one["image_id"] in ids]
    put(tmp_path / "whole.json", json.dumps(coco))
    classes, results = as_train_and_val(tmp_path / "whole.json", tmp_path / "set"), []

    def noisy(image):
        found = {key: torch.cat([value, value]) for key, value in perfect(image).items()}
        found["bboxes"] = (found["bboxes"] + 4 * torch.rand_like(found["bboxes"]).cumsum(1)).round()
        found["scores"] = torch.rand_like(found["scores"])
        if kind == "segm":
            found["masks"] = torch.zeros(len(found["scores"]), image["height"], image["width"]) > 0
            for mask, (x1, y1, x2, y2) in zip(found["masks"], found["bboxes"].int(), strict=True):
                mask[y1:y2, x1:x2] = True
        for result in coco_results(found, ids[image["img_id"]]):
            result["category_id"] = coco["categories"][result["category_id"] - 1]["id"]
            results.append({k: v for k, v in result.items() if k != "bbox" or kind == "bbox"})
        return found

    ours = evaluate(tmp_path / "set", "val", classes, noisy, metric=kind)
    truth = COCO(tmp_path / "whole.json")
    theirs = COCOeval(truth, truth.loadRes(results), kind)
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert 0.02 < ours[f"{kind}_mAP"] < 0.9
    assert [ours[f"{kind}_{name}"] for name in AP_NAMES] == np.round(theirs.stats[:6], 3).tolist()


@given(arrays(bool, st.tuples(st.integers(1, 5), st.integers(1, 5))))
def test_masks_are_encoded_as_pycocotools_does(mask):
    found = dict(bboxes=torch.zeros(1, 4), scores=torch.ones(1), labels=torch.zeros(1).long())
    (result,) = coco_results(found | dict(masks=torch.from_numpy(mask)[None]), 1)
    theirs = rle.encode(np.asfortranarray(mask, np.uint8))
    assert result["segmentation"] == dict(size=theirs["size"], counts=theirs["counts"].decode())


def test_a_perfect_prediction_scores_1_on_crowded_images(data, tmp_path):
    classes = as_train_and_val(data / "dense/nuclei.json", tmp_path)
    figures = evaluate(tmp_path, "val", classes, perfect, classwise=True)
    assert figures["bbox_mAP"] == figures["bbox_mAP_50"] == figures["bbox_AP_nucleus"] == 1
