"""ONNX Runtime beside torch, at other sizes than the traced one."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from mmdet.registry import MODELS
from mmengine import Config

from mmdet_ext.apis.export.graphs import ExportError, graph_of
from mmdet_ext.apis.export.interfaces import PhotoOnnx, ResizedOnnx
from mmdet_ext.apis.export.resize import resize
from mmdet_ext.apis.export.run import ExportCheck, check_export
from mmdet_ext.functional.detections import Detections, disagreements
from mmdet_ext.predict import Detector
from mmdet_ext.predict.whole import WholeImages
from tests import runs
from tests.commands import cli

SOFT = dict(type="soft_nms", iou_threshold=0.3)
HARD = dict(type="nms", iou_threshold=0.5)
RESIZE = dict(type="Resize", scale=(128, 128), keep_ratio=True)
CENTER = dict(
    type="RandomCenterCropPad",
    ratios=None,
    border=None,
    test_mode=True,
    test_pad_mode=["logical_or", 31],
    mean=[40, 50, 60],
    std=[1, 1, 1],
    to_rgb=True,
)


def detector_of(model, steps=None, **test_cfg):
    """A stored run without its mask head, perhaps with other transforms or settings."""
    detector = Detector(runs.FIXTURES / model, device="cpu")
    detector.model.mask_head = None
    detector.model.bbox_head.test_cfg.update(test_cfg)
    if steps is not None:
        load = dict(type="LoadImageFromFile", to_float32=CENTER in steps)
        meta_keys = ("ori_shape", "img_shape", "scale_factor", "border")
        pipeline = [load, *steps, dict(type="PackDetInputs", meta_keys=meta_keys)]
        trained = detector.trained._replace(test_pipeline=pipeline)
        detector.whole_images = WholeImages(trained)
    return detector


def photos():
    a, b, c = (cv2.imread(f"shapes/images/val_000{i}.png") for i in (1, 2, 3))
    small = cv2.resize(b, (75, 91))
    return [a, np.hstack([b, c])[:101, :231].copy(), small, cv2.resize(c, (700, 613))]


def assert_same(exported, detector, images):
    assert {node.domain for node in exported.model.graph.node} == {""}
    check = check_export(exported, detector, images)
    assert check.num_differing == 0
    assert check.num_detections > len(images)


def metadata_of(session):
    stored = session.get_modelmeta().custom_metadata_map
    return {key: json.loads(value) for key, value in stored.items()}


@pytest.mark.parametrize(
    ("model", "nms"),
    [*((model, HARD) for model in runs.MODELS), ("atss", SOFT), ("centripetalnet", SOFT)],
)
def test_a_photo_of_any_size_gives_torchs_detections(project, model, nms):
    detector = detector_of(model, nms=nms, max_per_img=20)
    assert_same(PhotoOnnx(detector, score=0), detector, photos())


@pytest.mark.parametrize(
    ("model", "nms"), [("atss", HARD), ("fcos", SOFT), ("centripetalnet", SOFT)]
)
def test_a_resized_input_gives_torchs_detections(project, model, nms):
    detector = detector_of(model, nms=nms)
    exported = ResizedOnnx(detector, score=0.3)
    assert_same(exported, detector, photos())
    left = metadata_of(onnxruntime.InferenceSession(exported.to_bytes()))["nms"]
    assert left == (None if nms is HARD else SOFT | dict(max_per_img=100))


@pytest.mark.parametrize("interface", [PhotoOnnx, ResizedOnnx])
def test_box_voting_is_inside(project, interface):
    detector = detector_of("atss", nms=HARD, max_per_img=20, box_voting=True)
    assert_same(interface(detector, score=0), detector, photos())


def test_box_voting_cannot_follow_soft_nms(project):
    detector = detector_of("atss", nms=SOFT, box_voting=True)
    with pytest.raises(ValueError, match="box_voting needs"):
        ResizedOnnx(detector, score=0)
    with pytest.raises(ValueError, match="box_voting needs"):
        detector.predict(photos()[0])


@pytest.mark.parametrize(
    "steps",
    [
        [RESIZE | dict(interpolation="area")],
        [RESIZE | dict(scale=(128, 96), keep_ratio=False), dict(type="Pad", size=(160, 128))],
        [RESIZE, dict(type="Pad", pad_to_square=True, pad_val=dict(img=(9, 50, 90)))],
    ],
    ids=["area", "stretched", "square"],
)
def test_other_test_pipelines_are_inside_too(project, steps):
    detector = detector_of("atss", steps, score_thr=0.2)
    assert_same(PhotoOnnx(detector, score=0), detector, photos())


def test_the_check_notices_other_pixels_and_other_detections(project):
    exported = PhotoOnnx(detector_of("atss"), score=0)
    assert not check_export(exported, detector_of("fcos"), photos()).passes()
    for other in (dict(interpolation="nearest"), dict(scale=(96, 96))):
        with pytest.raises(ExportError, match="as the test pipeline does"):
            check_export(exported, detector_of("atss", [RESIZE | other]), photos())


def test_a_transform_that_cannot_be_inside_is_refused():
    detector = detector_of("atss", [RESIZE, dict(type="RandomFlip", prob=0.0)])
    with pytest.raises(ExportError, match=r"(?s)RandomFlip.*--resized-input"):
        PhotoOnnx(detector, score=0)


@pytest.mark.parametrize("interpolation", ["bilinear", "area"])
@pytest.mark.parametrize("size", [(60, 45), (30, 22), (77, 13), (120, 90), (133, 200), (200, 40)])
def test_resizing_equals_opencvs(interpolation, size):
    image = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    ours = resize(torch.from_numpy(image), torch.tensor(size), interpolation).permute(1, 2, 0)
    flag = cv2.INTER_AREA if interpolation == "area" else cv2.INTER_LINEAR
    differences = np.abs(ours.numpy() - cv2.resize(image, size, interpolation=flag))
    assert differences.max() <= 1  # an average that ends in a half may be rounded either way
    assert differences.mean() < 0.01


@pytest.mark.parametrize("interface", [PhotoOnnx, ResizedOnnx])
def test_a_heatmap_may_have_fewer_cells_than_corner_topk(project, interface):
    detector = detector_of("centripetalnet", steps=[], corner_topk=250)
    exported = interface(detector, score=0)
    image = photos()[0]
    assert_same(exported, detector, [image, image[:32, :32].copy(), image[:1, :1].copy()])


def test_voted_boxes_do_not_depend_on_the_threshold(project):
    detector = detector_of("atss", box_voting=True)
    image = photos()[0]
    all_found = detector.predict(image, score=0, tile=0).pred_instances
    score = float(all_found.scores[0]) - 1e-3
    best = detector.predict(image, score=score, tile=0).pred_instances.bboxes[0]
    session = onnxruntime.InferenceSession(PhotoOnnx(detector, score).to_bytes())
    unvoted = detector_of("atss").predict(image, score=score, tile=0).pred_instances.bboxes[0]
    assert best == pytest.approx(all_found.bboxes[0], abs=1e-3)
    assert session.run(None, dict(image=image))[0][0] == pytest.approx(best, abs=1e-2)
    assert best != pytest.approx(unvoted, abs=2e-2)


@pytest.mark.parametrize("model", ["atss", "centripetalnet"])
def test_the_file_applies_its_threshold_to_any_photo(project, model):
    detector = detector_of(model)
    image = photos()[3]
    scores = detector.predict(image, score=0, tile=0).pred_instances.scores
    score = float(scores[1:3].mean())
    session = onnxruntime.InferenceSession(PhotoOnnx(detector, score).to_bytes())
    assert session.run(None, dict(image=image))[1] == pytest.approx(scores[:2].numpy(), abs=1e-3)
    for shape in [(64, 64), (1, 1), (2, 3000), (3000, 2)]:
        boxes, _, _ = session.run(None, dict(image=np.zeros((*shape, 3), np.uint8)))
        assert boxes.shape == (0, 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grouping", "adaption", "interface"),
    [
        ("CentrePredictionGrouping", "RoIConvAdaption", PhotoOnnx),
        ("CentreRegressionGrouping", "DeformableAdaption", PhotoOnnx),
        ("EmbeddingGrouping", "NoAdaption", ResizedOnnx),
        ("TripletGrouping", "CrossStarAdaption", PhotoOnnx),
    ],
)
def test_corner_variants_with_a_border(project, grouping, adaption, interface):
    detector = detector_of("centripetalnet", [CENTER])
    settings = runs.stored_config("centripetalnet", "run").model
    settings.bbox_head.update(grouping=dict(type=grouping), adaption=dict(type=adaption))
    settings.update(mask_head=None, test_cfg=dict(central_shares=(3, 3), score_thr=0.15))
    model = MODELS.build(settings)
    # Untrained heatmaps are nearly flat, so that rounding would choose their peaks.
    weights = {k: v for k, v in detector.model.state_dict().items() if "dcn_offset" not in k}
    weights |= {k.replace("tl_", "ct_"): v for k, v in weights.items()}
    model.load_state_dict(model.state_dict() | weights, strict=False)
    detector.model = detector.whole_images.model = model.eval()
    assert_same(interface(detector, score=0), detector, photos()[:3])


def test_classes_from_the_middle_of_the_boxes(project):
    detector = detector_of("centripetalnet")
    settings = runs.stored_config("centripetalnet", "run").model
    sizes = ("num_classes", "in_channels", "feat_channels", "pool_channels")
    head = {key: settings.bbox_head[key] for key in sizes}
    settings.bbox_head = dict(head, type="CenterClassCentripetalHead")
    settings.mask_head = None
    settings.test_cfg.update(local_maximum_kernel=1, nms=HARD, box_voting=True)
    model = MODELS.build(settings)
    # The stored corners, with the heatmap of the first class as the only one.
    fresh = model.state_dict()
    stored = {key: value for key, value in detector.model.state_dict().items() if key in fresh}
    first_class = {key: value[:1] for key, value in stored.items() if "heat.0.1.conv" in key}
    model.load_state_dict(fresh | stored | first_class)
    detector.model = detector.whole_images.model = model.eval()
    assert_same(PhotoOnnx(detector, score=0), detector, photos())


def test_other_heads_are_refused():
    with pytest.raises(ExportError, match="Linear"):
        graph_of(torch.nn.Linear(1, 1))


def test_disagreements_are_counted():
    some = Detections(torch.rand(4, 4) * 99, torch.rand(4), torch.arange(4))
    assert disagreements(some, some.take(torch.tensor([3, 1, 0, 2]))) == 0
    assert disagreements(some, some.take(torch.tensor([1]))) == 3
    for field in some._fields:
        assert disagreements(some, some._replace(**{field: getattr(some, field) + 1})) == 4


def test_export_writes_a_file_that_agrees_with_torch_and_describes_itself(project):
    shutil.copytree(runs.FIXTURES / "centripetalnet", "run")
    output = cli("export", "run", "--score", 0.25)
    assert re.search(r"On 7 images, 0 of [1-9]\d* detections differ", output)
    assert "not the mask head" in output
    session = onnxruntime.InferenceSession("run/model.onnx")
    inputs = [(one.name, one.type, one.shape) for one in session.get_inputs()]
    assert inputs == [("image", "tensor(uint8)", ["height", "width", 3])]
    metadata = metadata_of(session)
    assert metadata["classes"] == ["ellipse", "rectangle", "triangle"]
    assert metadata["score_threshold"] == 0.25
    assert "BGR" in metadata["usage"]


def test_a_second_export_keeps_the_first_and_says_so(project):
    shutil.copytree(runs.FIXTURES / "atss", "run")
    Path("run/model.onnx").write_text("earlier")
    output = cli("export", "run", "shapes/images/val_0001.png")
    assert "run/model.onnx is an earlier export" in output and "Wrote run/model_2.onnx" in output
    assert Path("run/model.onnx").read_text() == "earlier"


def test_export_with_a_resized_input_needs_no_data(project):
    shutil.copytree(runs.FIXTURES / "atss", "run")
    image = photos()[0].transpose(2, 0, 1).astype("float32")
    shutil.rmtree("shapes")
    output = cli("export", "run", "--resized-input")
    assert re.search(r"generated ones.\nOn 5 images, 0 of [1-9]", output)
    boxes, scores, labels = onnxruntime.InferenceSession("run/model.onnx").run(
        None, {"image": image}
    )
    assert len(boxes) == len(scores) == len(labels) > 0


def test_export_says_so_if_there_was_nothing_to_compare(project):
    shutil.copytree(runs.FIXTURES / "atss", "run")
    config = Config.fromfile("run/config.py")
    config.model.test_cfg.score_thr = 0.999
    config.dump("run/config.py")
    output = cli("export", "run", "shapes/images/val_0001.png")
    assert "nothing was compared" in output and "0 of 0" not in output
    assert Path("run/model.onnx").exists()


@pytest.mark.parametrize(
    ("num_detections", "num_differing", "passes"),
    [(1, 1, False), (10, 1, True), (10, 2, False), (1000, 20, True), (1000, 21, False)],
)
def test_export_tolerates_few_differences(num_detections, num_differing, passes):
    assert ExportCheck(1, num_detections, num_differing, 0.1, 0.1).passes() == passes
