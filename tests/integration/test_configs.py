"""Every shipped config builds our classes, takes a training step and predicts."""

import sys

import pytest
import torch
import yaml
from mmdet.registry import MODELS
from mmdet.structures.mask import BitmapMasks
from mmengine import Config
from mmengine.optim import build_optim_wrapper

from benchmarks.scenes import random_scene
from tests.support import ROOT, sample, stock_config

CONFIGS = sorted((ROOT / "configs").glob("[!_]*/[!_]*.py"))
NARROW_HOURGLASS = dict(stage_channels=[16] * 6, stage_blocks=[1] * 6)


@pytest.fixture
def no_compiled_mmcv(monkeypatch):
    for name in ("focal_loss", "nms", "roi_align", "deform_conv"):
        monkeypatch.setattr(sys.modules[f"mmcv.ops.{name}"], "ext_module", None)


@pytest.fixture
def deterministic(device):
    """As randomness=dict(deterministic=True) asks. A GPU would also need cuBLAS set up for it."""
    torch.use_deterministic_algorithms(device == "cpu")
    yield
    torch.use_deterministic_algorithms(False)


def slow_if_large(path):
    is_large = path.stem.endswith("_coco") and not path.stem.endswith("r50_fpn_1x_coco")
    marks = [pytest.mark.slow] if is_large else []
    if not path.stem.endswith("atss_demo"):
        marks.append(pytest.mark.not_simulated)
    return pytest.param(path, marks=marks, id=path.stem)


@pytest.mark.parametrize("path", [slow_if_large(path) for path in CONFIGS])
def test_a_step_and_a_prediction(path, device, no_compiled_mmcv, deterministic):
    config = Config.fromfile(path)
    assert config.custom_imports.imports == ["mmdet_ext"]
    if config.model.backbone.type == "HourglassNet":  # its 200 million weights are stock's affair
        config.model.backbone.update(NARROW_HOURGLASS)
    config.model.test_cfg.score_thr = 0
    if config.model.type == "CornerNet":  # so that untrained corners pair
        config.model.bbox_head.num_classes = 1
        config.model.get("mask_head", {}).update(num_classes=1)
        config.model.test_cfg.update(central_shares=(3, 3), distance_threshold=None)
    model = MODELS.build(config.model).to(device)
    assert type(model.bbox_head).__module__.startswith("mmdet_ext.")
    model.bbox_head.init_weights()

    def batch():
        samples = [sample((96, 96), random_scene((96, 96), n, n, 1).truth()) for n in (4, 0)]
        for one in samples:
            one.gt_instances.masks = BitmapMasks(
                torch.ones(len(one.gt_instances), 96, 96).byte().numpy(), 96, 96
            )
        return dict(
            inputs=list(torch.randint(99, 150, (2, 3, 96, 96)).byte()), data_samples=samples
        )

    # First, since a step at the full rate may throw every untrained box off the image.
    with torch.no_grad():
        results = model.eval().test_step(batch())
    for found in (result.pred_instances for result in results):
        assert 0 < len(found) <= config.model.test_cfg.max_per_img
        assert found.bboxes.min() >= 0 and found.bboxes.max() <= 96
        assert (found.bboxes[:, 2:] >= found.bboxes[:, :2]).all()
        assert found.scores.min() > 0 and found.scores.max() <= 1

    optimizer = build_optim_wrapper(model, config.optim_wrapper)
    optimizer.zero_grad = lambda: None
    assert model.train().train_step(batch(), optimizer)["loss"].isfinite()
    unused = [name for name, p in model.named_parameters() if p.requires_grad and p.grad is None]
    assert all(name.startswith("backbone.inters.") for name in unused)
    assert bool(unused) == config.get("find_unused_parameters", False)


@pytest.mark.parametrize(
    ("ours", "stock"),
    [
        ("atss/atss_r50_fpn_1x_coco.py", "atss/atss_r50_fpn_1x_coco.py"),
        ("retinanet/retinanet_r50_fpn_1x_coco.py", "retinanet/retinanet_r50_fpn_1x_coco.py"),
        ("fcos/fcos_r50_fpn_1x_coco.py", "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py"),
        ("fcos/fcos_r50_fpn_extras-centre_1x_coco.py", "fcos/fcos_r50-*-giou_1x_coco.py"),
    ],
)
def test_the_coco_recipes_are_mmdets(ours, stock):
    plugin = ("_scope_", *Config.fromfile(ROOT / "configs/_base_/plugin.py"))

    def plain(value):
        if isinstance(value, dict):
            return {k: plain(v) for k, v in value.items() if k not in plugin}
        return [plain(v) for v in value] if isinstance(value, list | tuple) else value

    assert plain(Config.fromfile(ROOT / "configs" / ours).to_dict()) == plain(
        stock_config(stock).to_dict()
    )


def test_each_config_is_in_its_readme_and_the_model_index():
    listed = set()
    for metafile in yaml.safe_load((ROOT / "model-index.yml").read_text())["Import"]:
        listed |= {
            ROOT / m["Config"] for m in yaml.safe_load((ROOT / metafile).read_text())["Models"]
        }
    assert listed == set(CONFIGS)
    assert [p for p in CONFIGS if p.name not in p.with_name("README.md").read_text("utf-8")] == []
