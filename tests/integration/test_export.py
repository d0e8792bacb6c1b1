"""ONNX Runtime beside torch, at other sizes than the traced one."""

import json

import onnx
import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample

from mmdet_ext.apis.export.graphs import ExportError, graph_of
from mmdet_ext.apis.export.onnx_model import OnnxModel, to_onnx
from mmdet_ext.functional.detections import Detections, disagreements
from mmdet_ext.models.unpack import as_detections
from mmdet_ext.predict import Detector
from tests import runs

SOFT, HARD = dict(type="soft_nms", iou_threshold=0.3), dict(type="nms", iou_threshold=0.5)


def packed(image, **meta):
    shape = tuple(image.shape[1:])
    meta = dict(img_shape=shape, ori_shape=shape, scale_factor=(1.0, 1.0)) | meta
    return dict(inputs=image, data_samples=DetDataSample(metainfo=meta))


@torch.no_grad()
def assert_same(model, images, **meta):
    graph = graph_of(model)
    exported = to_onnx(graph, packed(images[0], **meta), ["a", "b", "c"])
    nodes = onnx.load_from_string(exported).graph.node
    assert {node.domain for node in nodes} == {""}
    assert ("NonMaxSuppression" in {node.op_type for node in nodes}) == graph.suppresses
    engine, total = OnnxModel(graph, exported), 0
    for image in images:
        one = packed(image, **meta)
        theirs = model.test_step({key: [value] for key, value in one.items()})[0].pred_instances
        both = [as_detections(d) for d in (engine(one), theirs)]
        assert disagreements(*both) == 0
        total += len(theirs)
    assert total > 3
    return engine


def some_images(detector):
    a, b, c = (detector.prepare(f"shapes/images/val_000{i}.png")["inputs"] for i in (1, 2, 3))
    return [a, torch.cat([b, c], 2)[:, :100, :230], torch.cat([c, a, b], 1)]


@pytest.mark.parametrize("model", runs.MODELS)
@pytest.mark.parametrize("nms", [HARD, SOFT], ids=["hard", "soft"])
def test_the_same_detections(project, model, nms):
    detector = Detector(runs.FIXTURES / model, device="cpu")
    detector.model.mask_head, detector.model.bbox_head.test_cfg.nms = None, nms
    engine = assert_same(detector.model, some_images(detector))
    left = json.loads(engine.session.get_modelmeta().custom_metadata_map["nms"])
    assert left == (None if nms is HARD else SOFT | dict(max_per_img=100))


@pytest.mark.parametrize("model", ["atss", "centripetalnet"])
def test_an_image_with_nothing_to_find(project, model):
    detector = Detector(runs.FIXTURES / model, device="cpu")
    detector.model.bbox_head.test_cfg.score_thr = 0.9999
    graph, image = graph_of(detector.model), packed(torch.zeros(3, 64, 64))
    assert OnnxModel(graph, to_onnx(graph, image, []))(image).bboxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("grouping", "adaption"),
    [
        ("CentrePredictionGrouping", "RoIConvAdaption"),
        ("CentreRegressionGrouping", "DeformableAdaption"),
        ("EmbeddingGrouping", "NoAdaption"),
        ("TripletGrouping", "CrossStarAdaption"),
    ],
)
def test_corner_variants_with_a_border(project, grouping, adaption):
    trained = Detector(runs.FIXTURES / "centripetalnet", device="cpu")
    settings = runs.stored_config("centripetalnet", "run").model
    settings.bbox_head.update(grouping=dict(type=grouping), adaption=dict(type=adaption))
    settings.update(mask_head=None, test_cfg=dict(central_shares=(3, 3), score_thr=0.15))
    model = MODELS.build(settings)
    # Untrained heatmaps are nearly flat, so that rounding would choose their peaks.
    weights = {k: v for k, v in trained.model.state_dict().items() if "dcn_offset" not in k}
    weights |= {k.replace("tl_", "ct_"): v for k, v in weights.items()}
    model.load_state_dict(model.state_dict() | weights, strict=False)
    assert_same(model.eval(), some_images(trained), border=(3, 60, 5, 60))


def test_other_heads_are_refused():
    with pytest.raises(ExportError, match="Linear"):
        graph_of(torch.nn.Linear(1, 1))


def test_disagreements_are_counted():
    some = Detections(torch.rand(4, 4) * 99, torch.rand(4), torch.arange(4))
    assert disagreements(some, some.take(torch.tensor([3, 1, 0, 2]))) == 0
    assert disagreements(some, some.take(torch.tensor([1]))) == 3
    for field in some._fields:
        assert disagreements(some, some._replace(**{field: getattr(some, field) + 1})) == 4
