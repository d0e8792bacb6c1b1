"""The training pipeline of the written configs: the cache, the crop and the sampler."""

from collections import Counter
from math import ceil, floor
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from mmcv.transforms import Compose
from pycocotools import mask as coco_mask
from torch.utils.data import DataLoader

from mmdet_ext.data.sampler import ObjectSampler
from mmdet_ext.data.transforms import LoadCachedImage, RandomObjectCrop, object_crop
from mmdet_ext.data.transforms.warp import Warp
from mmdet_ext.engine import PlainFinishHook

HEIGHT, WIDTH = 300, 500
BBOXES = [(40, 30, 140, 110), (300, 150, 380, 280)]  # a red object and a blue one
CHANNELS = (2, 0)


def instance(bbox, label, crowd=False):
    return dict(bbox=list(bbox), bbox_label=label, ignore_flag=int(crowd))


@pytest.fixture
def record(tmp_path):
    """An image of two triangles. One's mask is a polygon, and the other's an RLE."""
    img = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    instances = []
    for label, (x1, y1, x2, y2) in enumerate(BBOXES):
        polygons = [[x1, y1, x2, y1, x1, y2]]
        (rle,) = coco_mask.frPyObjects(polygons, HEIGHT, WIDTH)
        img[..., CHANNELS[label]] = 255 * coco_mask.decode(rle)
        instances.append(instance(BBOXES[label], label) | dict(mask=rle if label else polygons))
    cv2.imwrite(str(tmp_path / "a.png"), img)
    np.random.seed(0)
    return dict(img_path=str(tmp_path / "a.png"), instances=instances)


@pytest.mark.parametrize("image_size", [250, 700])
@pytest.mark.parametrize("mosaic_prob", [0, 1])
def test_boxes_and_masks_follow_the_pixels(record, image_size, mosaic_prob):
    load = LoadCachedImage(image_size)
    settings = dict(flip_prob=0.5, mosaic_prob=mosaic_prob, color_jitter=0, with_mask=True)
    crop = RandomObjectCrop(image_size, crop_size=192, **settings)
    num_objects = 0
    for _ in range(30):
        results = crop(load(record))
        assert results["img"].shape == (192, 192, 3)
        masks = results["gt_masks"].masks.astype(bool)
        bboxes = results["gt_bboxes"].numpy()
        objects = zip(bboxes, results["gt_bboxes_labels"], masks, strict=True)
        for (x1, y1, x2, y2), label, mask in objects:
            window = np.s_[floor(y1) : ceil(y2), floor(x1) : ceil(x2)]
            assert mask[window].sum() == mask.sum()
            if mask.sum() > 300:
                painted = results["img"][window][..., CHANNELS[label]] > 127
                assert (painted & mask[window]).sum() / (painted | mask[window]).sum() > 0.9
                num_objects += 1
    assert num_objects > 20


def test_flaws_change_the_pixels_of_some_crops_and_no_box(record):
    loaded = LoadCachedImage(250)(record)
    num_changed = 0
    for seed in range(200):
        crops = []
        for degrade_prob in (0, 0.2):
            np.random.seed(seed)
            crops.append(RandomObjectCrop(250, 96, degrade_prob=degrade_prob)(dict(loaded)))
        clean, flawed = crops
        assert np.array_equal(clean["gt_bboxes"].numpy(), flawed["gt_bboxes"].numpy())
        num_changed += not np.array_equal(clean["img"], flawed["img"])
    assert num_changed / 200 == pytest.approx(1 - 0.8**3, abs=0.1)


def test_a_warp_puts_edges_where_it_puts_boxes():
    img = np.zeros((10, 20), np.uint8)
    img[2:6, 4:10] = 200
    warp = Warp(np.array([0.5, 0.5]), np.array([1.0, 3.0]), np.array([40, 20]), (30, 16)).flipped()
    (bbox,) = warp.bboxes(np.array([[8, 4, 20, 12]]))  # in the original, which is twice as large
    assert bbox.tolist() == [19, 5, 25, 9]
    expected = np.zeros((16, 30), np.uint8)
    expected[5:9, 19:25] = 200
    assert np.array_equal(warp.pixels(img, pad=0), expected)


def test_cut_off_objects_and_crowds_are_ignore_regions(record):
    record["instances"] = [instance(BBOXES[0], 0), instance((0, 0, WIDTH, HEIGHT), 1, crowd=True)]
    crop = RandomObjectCrop(WIDTH, crop_size=80, scale_jitter=1, stretch=1, object_prob=0)
    load = LoadCachedImage(WIDTH)
    seen = set()
    for _ in range(200):
        results = crop(load(record))
        assert results["gt_ignore_flags"][-1] and results["gt_bboxes_labels"][-1] == 1
        if results["gt_bboxes_labels"][0] == 0:
            visible = results["gt_bboxes"].areas[0].item() / (100 * 80)
            assert results["gt_ignore_flags"][0] == (visible < 0.4)
            seen.add(visible < 0.4)
    assert seen == {True, False}


def test_crops_go_to_the_objects_of_rare_classes(record):
    crop = RandomObjectCrop(
        WIDTH, 128, scale_jitter=1, stretch=1, object_prob=1, class_counts=[900, 100]
    )
    load = LoadCachedImage(WIDTH)
    labels = [crop(load(record))["gt_bboxes_labels"].item() for _ in range(400)]
    assert np.mean(labels) == pytest.approx(0.75, abs=0.06)


def test_an_image_without_objects_gives_a_crop_without_any(record):
    crop = RandomObjectCrop(100, crop_size=160, mosaic_prob=1, with_mask=True)
    results = crop(LoadCachedImage(100)(record | dict(instances=[])))
    assert results["gt_bboxes"].shape == (0, 4)
    assert results["gt_masks"].masks.shape == (0, 160, 160)


class Crops:
    """A data set of one image, which gives the left edge of its first box."""

    def __init__(self, record, crop):
        self.record = record
        self.pipeline = Compose([LoadCachedImage(100), crop])

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self.pipeline(self.record)["gt_bboxes"].tensor[0, 0].item()


def test_a_plain_finish_reaches_workers_that_already_run(record):
    record["instances"] = record["instances"][:1]
    crop = RandomObjectCrop(100, crop_size=100, scale_jitter=1, stretch=1, flip_prob=1)
    loader = DataLoader(
        Crops(record, crop), batch_size=None, num_workers=1, persistent_workers=True
    )
    hook = PlainFinishHook(share=0.25)
    left_edges = []
    for step in (74, 75):
        hook.before_train_iter(
            SimpleNamespace(iter=step, max_iters=100, train_dataloader=loader), 0
        )
        left_edges += loader
    assert left_edges == pytest.approx([100 - 140 / 5, 40 / 5])


def test_the_cache_keeps_the_images_that_fit(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(3)]
    for path in paths:
        cv2.imwrite(str(path), np.full((200, 400, 3), 7, np.uint8))
    load = LoadCachedImage(image_size=100, max_megabytes=2.5 * 50 * 100 * 3 / 1e6)
    for path in paths:
        results = load(dict(img_path=str(path)))
        assert (results["img_shape"], results["ori_shape"]) == ((50, 100), (200, 400))
        cv2.imwrite(str(path), np.full((200, 400, 3), 9, np.uint8))
    assert [load(dict(img_path=str(path)))["img"].max() for path in paths] == [7, 7, 9]


class Records(list):
    def get_data_info(self, index):
        return dict(instances=[instance((0, 0, 1, 1), label) for label in self[index]])


def test_the_sampler_draws_each_image_by_its_weight():
    # Class 0 has 16 objects and class 1 has one, so the weights are 1/2, 1/2, 1, 1/2 and 1.87.
    sampler = ObjectSampler(Records([[0], [0], [1], [], [0] * 14]), epoch_size=437, seed=0)
    first_epoch = list(sampler)
    counts = Counter(first_epoch)
    assert len(sampler) == len(first_epoch) == 437
    assert [counts[index] for index in range(5)] == pytest.approx([50, 50, 100, 50, 187], abs=1)
    assert list(sampler) == first_epoch
    sampler.set_epoch(1)
    assert list(sampler) != first_epoch


def test_images_without_objects_are_at_most_a_quarter_of_an_epoch():
    drawn = list(ObjectSampler(Records([[0]] * 10 + [[]] * 990), epoch_size=400, seed=0))
    assert sum(index >= 10 for index in drawn) == pytest.approx(100, abs=1)


def test_mosaics_keep_few_large_images(record, monkeypatch):
    img_bytes = HEIGHT * WIDTH * 3
    monkeypatch.setattr(object_crop, "MOSAIC_POOL_BYTES", 2.5 * img_bytes)
    crop = RandomObjectCrop(image_size=WIDTH, crop_size=64, mosaic_prob=1)
    pipeline = Compose([LoadCachedImage(image_size=WIDTH), crop])
    for _ in range(8):
        pipeline(dict(record))
    assert len(crop._recent) == 3


def test_processes_divide_an_epoch_among_them(monkeypatch):
    drawn = []
    for rank in range(2):
        monkeypatch.setattr("mmengine.dataset.sampler.get_dist_info", lambda r=rank: (r, 2))
        drawn += ObjectSampler(Records([[0]] * 10), seed=0)
    assert sorted(drawn) == list(range(10))
