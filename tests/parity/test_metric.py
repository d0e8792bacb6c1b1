"""FastCocoMetric beside pycocotools."""

import json
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from mmengine.runner import LogProcessor
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdet_ext.data.records import Image
from mmdet_ext.data.source import read_source
from mmdet_ext.evaluation.average_precision import precision_curves
from mmdet_ext.evaluation.matching import as_xywh, match_image
from mmdet_ext.evaluation.metric import class_ap_key
from mmdet_ext.evaluation.results import coco_results
from mmdet_ext.evaluation.truth import ImageTruth
from tests.folders import evaluate, perfect, put, with_stand_in_images

AP_NAMES = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")  # as COCOeval.stats begins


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


def random_image(generator, num_gts, num_dets, span):
    """Boxes on a coarse grid and few scores, so that IoUs, areas and scores tie."""

    def bboxes(count):
        corners = 16 * generator.integers(span, size=(count, 2))
        return np.hstack([corners, corners + 16 * generator.integers(1, 8, (count, 2))]) * 1.0

    gt_bboxes = bboxes(num_gts)
    truth = ImageTruth(
        image=Image("", "", 0, 0),
        bboxes=gt_bboxes,
        labels=generator.integers(2, size=num_gts),
        crowd=generator.random(num_gts) < 0.15,
        areas=as_xywh(gt_bboxes)[:, 2:].prod(1),
        masks=np.full(num_gts, None),
    )
    found = dict(
        bboxes=torch.from_numpy(bboxes(num_dets)),
        scores=torch.from_numpy(generator.integers(1, 8, num_dets) / 8),
        labels=torch.from_numpy(generator.integers(3, size=num_dets)),
    )
    return truth, found


@pytest.mark.parametrize("seed", range(10))
def test_every_precision_equals_pycocotools_under_ties_and_crowds(seed):
    generator = np.random.default_rng(seed)
    images = [random_image(generator, *generator.integers(0, [12, 40]), span=2) for _ in range(6)]
    matches = [match_image(ind, *image, "bbox") for ind, image in enumerate(images)]
    ours = precision_curves([truth for truth, _ in images], matches[::-1], num_classes=3)

    annotations = []
    results = []
    for ind, (truth, found) in enumerate(images):
        results += coco_results(found, ind)
        for bbox, label, crowd in zip(
            as_xywh(truth.bboxes), truth.labels, truth.crowd, strict=True
        ):
            ids = dict(id=len(annotations) + 1, image_id=ind, category_id=label + 1)
            annotations.append(ids | dict(bbox=bbox, area=bbox[2:].prod(), iscrowd=crowd))
    coco = COCO()
    coco.dataset = dict(
        images=[dict(id=ind) for ind in range(6)],
        annotations=annotations,
        categories=[dict(id=number) for number in (1, 2, 3)],
    )
    coco.createIndex()
    theirs = COCOeval(coco, coco.loadRes(results), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    expected = theirs.eval["precision"][..., -1].transpose(2, 3, 0, 1)
    assert expected.max() > 0
    np.testing.assert_allclose(np.nan_to_num(ours, nan=-1), expected, atol=1e-12)


def test_a_crowded_image_needs_no_matrix_of_all_its_ious_and_leaves_none():
    truth, found = random_image(np.random.default_rng(0), 5000, 5000, span=400)
    tracemalloc.start()
    matches = match_image(0, truth, found, "bbox")
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (matches.gt_inds >= 0).any()
    assert kept < 1e6 and peak < 40e6  # all the IoUs are 200 MB


def test_no_class_name_makes_a_key_that_mmengine_smooths_or_splits():
    names = ["bone loss", "timer", "grad_norm", "n/a", "cat", "0"]
    keys = [class_ap_key("bbox", label, name) for label, name in enumerate(names)]
    assert len(set(keys)) == len(names) and "bbox_AP_cat" in keys
    assert not any(LogProcessor().mean_pattern.search(key) or "/" in key for key in keys)
