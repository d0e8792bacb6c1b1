"""``Detector`` and `mmdet-ext predict`, on the stored runs."""

import csv
import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
import supervision
import torch
from mmdet.apis import inference_detector
from mmdet.models import DetDataPreprocessor
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.dataset import pseudo_collate
from pycocotools import mask as rle
from pycocotools.coco import COCO
from torchvision.ops import box_iou

from mmdet_ext.data.records import DataError
from mmdet_ext.data.source import read_source
from mmdet_ext.predict import Detector
from mmdet_ext.predict.quick_batch import quick_batch
from mmdet_ext.predict.training_size import TrainingSize
from mmdet_ext.predict.video import VideoReader, VideoWriter
from mmdet_ext.predict.whole import WholeImages
from tests.commands import cli
from tests.runs import FIXTURES, MODELS, read_weights
from tests.support import assert_same_detections

IMAGE = "shapes/images/val_0001.png"
pytestmark = pytest.mark.usefixtures("project")


@cache
def stored(model):
    return Detector(FIXTURES / model, device="cpu")


def val_images():
    return [cv2.imread(str(file)) for file in sorted(Path("shapes/images").glob("val_*"))]


def read_json(file):
    return json.loads(Path(file).read_text())


def write_video(file, frames, fps=12.0):
    writer = VideoWriter(Path(file), fps)
    for frame in frames:
        writer.write(frame)
    writer.close()


@pytest.fixture
def image_counts(monkeypatch):
    """How many images or tiles each call of the model was given."""
    counts = []
    call = WholeImages.__call__

    def counting(self, images, score):
        counts.append(len(images))
        return call(self, images, score)

    monkeypatch.setattr(WholeImages, "__call__", counting)
    return counts


@pytest.mark.parametrize("model", MODELS)
def test_every_kind_of_source_gives_mmdets_detections(model):
    detector = stored(model)
    everything = inference_detector(detector.model, IMAGE).pred_instances
    score = float(everything.scores[2])
    pixels = cv2.imread(IMAGE)
    sources = [
        IMAGE,
        Path(IMAGE),
        pixels,
        pixels[..., ::-1].copy()[..., ::-1],
        cv2.cvtColor(pixels, cv2.COLOR_BGR2BGRA),
        pixels.astype(np.uint16) * 257,
        PIL.Image.open(IMAGE),
        PIL.Image.open(IMAGE).convert("RGBA"),
    ]
    for source in sources:
        sample = detector.predict(source, score=score)
        assert isinstance(sample, DetDataSample) and sample.ori_shape == (128, 128)
        assert_same_detections(sample.pred_instances, everything[:3])
    assert_same_detections(next(detector(pixels)).found, everything)


@pytest.mark.parametrize(
    "settings",
    [
        dict(),
        dict(mean=[1, 20, 90], std=[30, 50, 70], bgr_to_rgb=True, pad_size_divisor=32, pad_value=3),
        dict(mean=[100], std=[50], pad_size_divisor=7),
    ],
)
def test_the_quick_batch_equals_mmdets(settings):
    whole_images = stored("atss").whole_images
    preprocessor = DetDataPreprocessor(**settings)
    transformed = [whole_images.transform(pixels[:70]) for pixels in val_images()[:2]]
    batch, samples = quick_batch(transformed, whole_images.pack, preprocessor)
    expected = preprocessor(pseudo_collate([whole_images.pack(one) for one in transformed]))
    assert torch.equal(batch, expected["inputs"])
    assert [one.metainfo for one in samples] == [one.metainfo for one in expected["data_samples"]]


def test_several_sources_give_a_list_in_their_order():
    detector = stored("atss")
    pixels = cv2.imread(IMAGE)
    sources = [pixels[:60], IMAGE, pixels[..., 0], IMAGE, PIL.Image.new("P", (30, 40))]
    samples = detector.predict(sources, batch_size=3)
    assert [sample.img_path for sample in samples] == [None, IMAGE, None, IMAGE, None]
    for sample, source in zip(samples, sources, strict=True):
        assert_same_detections(sample.pred_instances, detector.predict(source).pred_instances)
    assert len(detector.predict("shapes/images")) == 15
    assert len(detector.predict(np.stack([pixels, pixels]))) == 2
    assert detector.predict([]) == []


def test_the_default_score_is_the_models_threshold(monkeypatch):
    detector = stored("atss")
    scores = detector.predict(IMAGE, score=0).pred_instances.scores
    monkeypatch.setattr(detector, "score_threshold", float(scores[1]))
    assert len(detector.predict(IMAGE).pred_instances) == 2 < len(scores)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (np.zeros((3, 50, 60), np.uint8), DataError, r"\(3, 50, 60\)"),
        (np.zeros((0, 60, 3), np.uint8), DataError, r"\(0, 60, 3\)"),
        (np.zeros((50, 60, 3)), DataError, "float64"),
        (np.full((50, 60), 4095, np.uint16), DataError, "4095"),
        ("missing.jpg", DataError, "missing.jpg"),
        ("clip.mp4", DataError, "predict_video"),
        (None, TypeError, "NoneType"),
        (torch.zeros(3, 50, 60), TypeError, "Tensor"),
    ],
)
def test_what_is_no_image_is_refused(source, error, message):
    with pytest.raises(error, match=message):
        stored("atss").predict(source)


@pytest.mark.parametrize("option", [dict(score=50), dict(tile=3), dict(batch_size=0)])
def test_an_option_out_of_range_is_refused(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        stored("atss").predict(IMAGE, **option)


@pytest.mark.parametrize("tile", [0, 96])
@pytest.mark.parametrize("score", [0.2, 1])
def test_supervision_takes_the_sample(tile, score):
    sample = stored("centripetalnet").predict(IMAGE, score, tile)
    found = sample.pred_instances
    converted = supervision.Detections.from_mmdetection(sample)
    assert (len(converted) > 0) == (score < 1)
    assert np.array_equal(converted.xyxy, found.bboxes)
    assert np.array_equal(converted.class_id, found.labels)
    assert np.array_equal(converted.confidence, found.scores)
    assert converted.mask.shape == (len(found), 128, 128)


def test_a_pipelines_own_way_to_load_a_file_is_kept():
    config = Config.fromfile(FIXTURES / "atss/config.py")
    config.test_dataloader.dataset.pipeline[0].color_type = "color_ignore_orientation"
    config.dump("unturned.py")
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.open(IMAGE).crop((0, 0, 128, 90)).save("turned.jpg", exif=exif)
    assert stored("atss").predict("turned.jpg").ori_shape == (128, 90)
    detector = Detector("unturned.py", FIXTURES / "atss/epoch_8.pth", "cpu")
    assert detector.predict("turned.jpg").ori_shape == (90, 128)


def test_a_config_gives_the_pipeline_of_val_and_the_names_that_its_weights_lack():
    config = Config.fromfile(FIXTURES / "atss/config.py")
    config.test_dataloader = None
    config.dump("without_test.py")
    torch.save(read_weights(FIXTURES / "atss/epoch_8.pth"), "bare.pth")
    detector = Detector("without_test.py", "bare.pth", "cpu")
    assert detector.classes == ["ellipse", "rectangle", "triangle"]
    assert_same_detections(next(detector(IMAGE)).found, next(stored("atss")(IMAGE)).found)


def test_a_batch_is_limited_by_its_pixels_after_resizing(monkeypatch):
    monkeypatch.setattr("mmdet_ext.predict.whole.MAX_INPUT_PIXELS", 2 * 128 * 128)
    batch_sizes = []
    predict = WholeImages._predict

    def counting(self, transformed):
        batch_sizes.append(len(transformed))
        return predict(self, transformed)

    monkeypatch.setattr(WholeImages, "_predict", counting)
    assert len(stored("atss").predict([np.zeros((8, 8, 3), np.uint8)] * 5, batch_size=5)) == 5
    assert batch_sizes == [2, 2, 1]


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 1)])
@pytest.mark.parametrize("tile", [None, 0])
def test_masks_and_boxes_fit_an_extreme_shape(shape, tile):
    pixels = cv2.resize(cv2.imread(IMAGE), shape[::-1])
    found = stored("centripetalnet").predict(pixels, score=0, tile=tile).pred_instances
    assert found.masks.shape[1:] == shape
    assert (found.bboxes[:, 2:] <= torch.tensor(shape[::-1])).all()


@pytest.mark.parametrize("model", ["atss", "centripetalnet"])
def test_objects_that_would_vanish_are_found_in_tiles(model):
    detector = stored(model)
    part = cv2.imread(IMAGE)
    large = np.full((500, 700, 3), 45, np.uint8)
    large[210:338, 333:461] = part
    alone = detector.predict(part).pred_instances[:1]
    bbox = alone.bboxes + torch.tensor([333, 210, 333, 210])
    assert (box_iou(bbox, detector.predict(large, tile=0).pred_instances.bboxes) < 0.5).all()

    found = detector.predict(large).pred_instances
    is_match = (box_iou(bbox, found.bboxes)[0] > 0.7) & (found.labels == alone.labels)
    assert is_match.sum() == 1
    if "masks" in alone:
        (mask,) = found.masks[is_match]
        assert (mask[210:338, 333:461] & alone.masks[0]).sum() > 0.7 * mask.sum() > 0


@pytest.mark.parametrize(("model", "zoom"), [("atss", 4), ("atss", 8), ("centripetalnet", 2.5)])
def test_the_usual_scene_in_more_pixels_is_taken_whole(model, zoom):
    detector = stored(model)
    enlarged = cv2.resize(cv2.imread(IMAGE), None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    whole = detector.predict(enlarged, tile=0).pred_instances
    assert len(whole)
    assert_same_detections(detector.predict(enlarged).pred_instances, whole)


def test_only_images_above_the_limit_get_tiles(image_counts):
    def num_views(width, tile):
        image_counts.clear()
        stored("atss").predict(np.zeros((100, width, 3), np.uint8), tile=tile)
        return sum(image_counts)

    assert [num_views(192, None), num_views(193, None)] == [1, 1 + 2]
    assert [num_views(100, 100), num_views(101, 100), num_views(999, 0)] == [1, 1 + 2, 1]


def test_a_large_image_is_measured_by_the_recorded_size_or_the_data_or_the_input():
    def limit_and_tile(**facts):
        size = TrainingSize(stored("atss").trained._replace(**facts))
        return max(side for side in range(999) if not size.is_much_below(side)), size.tile_size()

    assert limit_and_tile(train_image_size=(400, 300)) == (600, (400, 300))
    assert limit_and_tile(train_image_size=(64, 48)) == (192, (64, 48))
    assert limit_and_tile(input_size=(100, 50)) == (192, (128, 128))
    shutil.rmtree("shapes")
    assert limit_and_tile(input_size=(100, 50)) == (300, (100, 50))


def test_a_video_that_needs_no_tiles_is_seldom_tried_in_them(image_counts):
    write_video("large.mp4", [cv2.resize(cv2.imread(IMAGE), (512, 512))] * 5)
    samples = [sample for _, sample in stored("atss").predict_video("large.mp4")]
    assert len(samples) == 5 and all(len(sample.pred_instances) for sample in samples)
    assert sum(image_counts) == 5 + 6 * 6


def test_an_empty_frame_does_not_end_the_tiles_of_a_video_that_needs_them():
    empty = np.full((384, 384, 3), 45, np.uint8)
    with_objects = empty.copy()
    with_objects[128:256, 128:256] = cv2.imread(IMAGE)
    write_video("large.mp4", [with_objects, empty, with_objects])
    counts = [len(sample.pred_instances) for _, sample in stored("atss").predict_video("large.mp4")]
    assert counts[0] > 0 and counts[1] == 0 and counts[2] > 0


def test_the_command_goes_on_past_what_it_cannot_read_and_reports_all():
    for folder in ("new/runs", "new/predictions"):
        Path(folder).mkdir(parents=True)
        shutil.copy(IMAGE, folder)
    Path("new/predictions/results.json").write_text("[]")
    picture = PIL.Image.open(IMAGE)
    for name in ("val_0001.png", "still.gif", "plain.ppm"):
        picture.save(f"new/{name}")
    picture.resize((300, 90)).save("new/wide.jpg")
    picture.save("new/pages.tif", save_all=True, append_images=[picture])
    cv2.imwrite("new/twelve_bit.tif", cv2.imread(IMAGE).astype(np.uint16) * 16)
    for name in ("broken.jpg", "broken.mp4", "phone.heic"):
        Path("new", name).write_text("no image")

    output = cli("predict", FIXTURES / "centripetalnet", "new", code=1)
    for reported in ("broken.jpg", "broken.mp4", "twelve_bit.tif", ".heic", "pages.tif"):
        assert reported in output
    assert "new/predictions holds" in output and "3 of 9 files" in output
    folder = Path("predictions/centripetalnet")
    names = {"val_0001", "val_0001_2", "wide", "still", "plain", "pages"}
    assert {file.stem for file in folder.glob("*.jpg")} == names
    assert cv2.imread(str(folder / "wide.jpg")).shape == (90, 300, 3)
    images = read_json(folder / "ids.json")["images"]
    assert sorted(Path(image["file_name"]).stem for image in images)[-2:] == ["val_0001", "wide"]
    assert {result["image_id"] for result in read_json(folder / "results.json")} <= set(range(1, 7))


@pytest.mark.parametrize(
    ("model", "tile"), [("atss", 0), ("centripetalnet", 0), ("centripetalnet", 128)]
)
def test_each_format_holds_the_detections_above_the_score(model, tile):
    Path("set/images").mkdir(parents=True)
    cv2.imwrite("set/images/a, b.png", np.hstack(val_images()[:2])[:, :180])
    found = stored(model).predict("set/images/a, b.png", 0.2, tile).pred_instances
    formats = ["--format", "coco", "--format", "csv", "--format", "yolo"]
    cli(
        "predict",
        FIXTURES / model,
        "set",
        "--score",
        0.2,
        "--tile",
        tile,
        "--no-pictures",
        *formats,
    )
    folder = Path("predictions", model)
    assert len(found) and not list(folder.glob("*.jpg"))

    coco = COCO()
    coco.dataset = read_json(folder / "ids.json") | dict(info={})
    coco.createIndex()
    results = coco.loadRes(str(folder / "results.json")).dataset["annotations"]
    assert [result["category_id"] - 1 for result in results] == found.labels.tolist()
    assert np.allclose([result["bbox"][:2] for result in results], found.bboxes[:, :2], atol=0.01)
    if "masks" in found:
        masks = [rle.decode(result["segmentation"]) for result in results]
        assert np.array_equal(masks, found.masks)

    with (folder / "results.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["file"] for row in rows} == {"set/images/a, b.png"}
    assert [row["class"] for row in rows] == [stored(model).classes[i] for i in found.labels]
    bboxes = [[float(row[side]) for side in ("x1", "y1", "x2", "y2")] for row in rows]
    assert np.allclose(bboxes, found.bboxes, atol=0.01)

    shutil.copytree(folder / "labels", "set/labels")
    shutil.copy(folder / "data.yaml", "set")
    for suffix, subfolder in ((".png", "images"), (".txt", "labels")):  # one image is no data set
        shutil.copy(f"set/{subfolder}/a, b{suffix}", f"set/{subfolder}/copy{suffix}")
    source = read_source("set")
    assert source.classes == stored(model).classes
    train = source.splits["train"]
    assert train.labels.tolist() == found.labels.tolist()
    if "masks" in found:  # an outline runs through the centers of its mask's outer pixels
        x, y, width, height = rle.toBbox(results[0]["segmentation"])
        assert np.allclose(train.bboxes[0], [x, y, x + width, y + height], atol=0.51)
    else:
        assert np.allclose(train.bboxes, found.bboxes, atol=0.01)


@pytest.mark.parametrize("label_format", ["coco", "csv", "yolo"])
def test_earlier_predictions_are_taken_neither_for_images_nor_for_labels(label_format, monkeypatch):
    monkeypatch.chdir("shapes")
    for _ in range(2):
        assert "in 15 images" in cli("predict", FIXTURES / "atss", ".", "--format", label_format)
    assert read_source(".").images.left_out == 0


def test_a_numbered_name_is_not_that_of_another_image():
    Path("set").mkdir()
    cv2.imwrite("set/a.jpg", cv2.imread(IMAGE))
    cv2.imwrite("set/a.png", cv2.imread(IMAGE))
    cv2.imwrite("set/a_2.png", np.zeros((40, 50, 3), np.uint8))
    cli("predict", FIXTURES / "atss", "set", "--format", "yolo")
    labels = {file.stem: file.read_text() for file in Path("predictions/atss/labels").iterdir()}
    assert labels["a"] and labels["a_3"] and not labels["a_2"]
    assert cv2.imread("predictions/atss/a_2.jpg").shape == (40, 50, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has such names")
def test_a_video_whose_name_is_not_utf_8_is_predicted():
    name = os.fsdecode(b"caf\xe9.mp4")
    write_video(name, val_images())
    assert "in 7 images" in cli("predict", FIXTURES / "atss", name)
    assert len(list(VideoReader(Path("predictions/atss", name)))) == 7


def test_the_console_prints_what_its_encoding_lacks():
    program = r"from mmdet_ext.cli.console import console; console.print('\udce9 \u732b')"
    env = os.environ | dict(PYTHONIOENCODING="ascii", MMDET_EXT_REGISTER_LATER="1")
    printed = subprocess.check_output([sys.executable, "-c", program], env=env, text=True)
    assert printed.strip() == r"\udce9 \u732b"


@pytest.mark.parametrize("fps", [1 / 3, 29.97, 65.537, 100.123, 239.873, 1234.56, 90_000])
def test_a_video_is_written_at_any_frame_rate(fps):
    write_video("clip.mp4", val_images(), fps)
    assert VideoReader("clip.mp4").fps == pytest.approx(min(fps, 65_535), rel=2e-3)


def test_a_video_is_written_with_its_detections():
    write_video("12:30 %d.mp4", val_images())
    frames = list(stored("atss").predict_video("12:30 %d.mp4"))
    cli("predict", FIXTURES / "atss", "12:30 %d.mp4", "--format", "coco", "--format", "yolo")
    folder = Path("predictions/atss")
    video = VideoReader(folder / "12:30 %d.mp4")
    assert video.fps == 12
    results = read_json(folder / "results.json")
    for (frame, sample), drawn in zip(frames, video, strict=True):
        num_found = sum(result["image_id"] == drawn.frame + 1 for result in results)
        assert num_found == len(sample.pred_instances)
        assert (cv2.absdiff(frame, drawn.pixels) > 80).any() == (num_found > 0)
    assert [image["frame"] for image in read_json(folder / "ids.json")["images"]] == list(range(7))
    assert results and (folder / "labels/12:30 %d_000006.txt").exists()


def test_a_video_of_an_odd_size_loses_no_pixels():
    write_video("odd.mp4", [np.zeros((51, 75, 3), np.uint8)])
    assert [frame.pixels.shape for frame in VideoReader("odd.mp4")] == [(52, 76, 3)]


@pytest.mark.parametrize("source", ["shapes/images", "clip.mp4"])
def test_what_was_done_before_ctrl_c_is_kept(source, monkeypatch):
    write_video("clip.mp4", val_images())
    calls = [WholeImages.__call__]

    def once(self, images, score):
        if not calls:
            raise KeyboardInterrupt
        return calls.pop()(self, images, score)

    monkeypatch.setattr(WholeImages, "__call__", once)
    assert "of 4 images" in cli("predict", FIXTURES / "atss", source, code=130)
    folder = Path("predictions/atss")
    assert len(read_json(folder / "ids.json")["images"]) == 4
    assert read_json(folder / "results.json")
    drawn = VideoReader(folder / source) if source == "clip.mp4" else folder.glob("*.jpg")
    assert len(list(drawn)) == 4
