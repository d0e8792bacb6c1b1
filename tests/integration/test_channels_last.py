"""The channels-last layout is used only where it cannot change a result."""

import copy
import functools
from types import SimpleNamespace

import mmcv.ops
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from mmdet.models import FPN
from mmdet.registry import MODELS
from mmengine import Config
from mmengine.logging import MMLogger
from torch import nn
from torch.testing import assert_close

from mmdet_ext.engine import ChannelsLastHook
from mmdet_ext.models.channels_last import allow_channels_last, suits_channels_last
from mmdet_ext.predict import Detector
from tests.runs import stored_config
from tests.support import ROOT, assert_same_detections


@MODELS.register_module(force=True)
class ViewingConv(nn.Conv2d):
    """A user's layer that takes the usual layout for granted."""

    def __init__(self, *args, deform_groups=1, **kwargs):
        super().__init__(*args, **kwargs)

    def forward(self, x):
        return super().forward(x.view(len(x), -1).view(x.shape))


def config_with(model, conv_type=None):
    """A stored config, wide enough for the layout, with other convolutions in its backbone."""
    config = stored_config(model, "run")
    config.model.backbone = dict(type="ResNet", depth=50, base_channels=16)
    config.model.neck.in_channels = [64, 128, 256, 512]
    if conv_type:
        config.model.backbone.dcn = dict(type=conv_type, deform_groups=1)
        config.model.backbone.stage_with_dcn = (False, False, True, False)
    if model == "atss":
        config.model.test_cfg.score_thr = 0.0
    return config


def is_channels_last(model):
    return not model.backbone.conv1.weight.is_contiguous()


def run_hook(model):
    logger = MMLogger.get_current_instance()
    ChannelsLastHook().before_run(SimpleNamespace(model=model, distributed=False, logger=logger))


every_conv_type = pytest.mark.parametrize("conv_type", [None, "DCN", "DCNv2", "ViewingConv"])


@every_conv_type
def test_detector_equals_inference_detector(project, conv_type):
    config = config_with("atss", conv_type)
    config.dump("config.py")
    meta = dict(dataset_meta=dict(classes=["a", "b", "c"]))
    torch.save(dict(state_dict=MODELS.build(config.model).state_dict(), meta=meta), "weights.pth")
    image = "shapes/images/val_0001.png"
    stock_way = init_detector("config.py", "weights.pth", "random", "cpu")
    expected = inference_detector(stock_way, image).pred_instances

    detector = Detector("config.py", "weights.pth", "cpu")
    assert is_channels_last(detector.model) == (conv_type is None)
    assert len(expected) > 10
    assert_same_detections(next(detector(image)).found[:10], expected[:10])


@every_conv_type
@pytest.mark.parametrize("model_name", ["atss", "centripetalnet"])
def test_the_hook_and_cornernet_keep_the_features(model_name, conv_type):
    model = MODELS.build(config_with(model_name, conv_type).model).eval()
    images = torch.randn(2, 3, 64, 96)
    with torch.no_grad():
        expected = model.neck(model.backbone(images))
        run_hook(model)
        assert_close(model.extract_feat(images), expected, atol=1e-4, rtol=1e-4)
    assert is_channels_last(model) == (conv_type is None)


def test_no_layer_of_mmcv_ops_is_known():
    exported = [value for value in vars(mmcv.ops).values() if isinstance(value, type)]
    compiled = [
        layer_type
        for layer_type in exported
        if issubclass(layer_type, nn.Module) and layer_type.__module__.startswith("mmcv.ops")
    ]
    assert len(compiled) > 40
    for layer_type in compiled:
        layer = layer_type.__new__(layer_type)
        nn.Module.__init__(layer)
        assert not suits_channels_last(nn.Sequential(nn.Conv2d(3, 8, 3), layer)), layer_type


def test_a_container_with_its_own_forward_must_be_declared():
    class Block(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    class OtherBlock(Block):
        pass

    assert not suits_channels_last(Block(nn.ReLU()))
    allow_channels_last(Block)
    assert suits_channels_last(Block(nn.ReLU()))
    assert not suits_channels_last(Block(ViewingConv(3, 3, 1)))
    assert not suits_channels_last(OtherBlock(nn.ReLU()))


@pytest.mark.parametrize(
    "register",
    [
        nn.Module.register_forward_pre_hook,
        nn.Module.register_forward_hook,
        nn.Module.register_full_backward_hook,
        lambda layer, hook: nn.modules.module.register_module_forward_hook(hook),
    ],
)
def test_a_layer_with_a_hook_is_not_known(register):
    model = nn.Sequential(nn.Conv2d(3, 8, 3))
    with register(model[0], lambda *tensors: None):
        assert not suits_channels_last(model)
    assert suits_channels_last(model)


def test_a_patched_forward_is_not_known(monkeypatch):
    neck = FPN([8], 8, num_outs=1)
    assert suits_channels_last(neck)
    patched = copy.deepcopy(neck)
    patched.forward = lambda maps: maps
    assert not suits_channels_last(patched)
    monkeypatch.setattr(FPN, "forward", functools.wraps(FPN.forward)(lambda self, maps: maps))
    assert not suits_channels_last(neck)


@pytest.mark.parametrize(
    "name",
    [
        "atss/atss_r18_fpn_bccd.py",
        "atss/atss_r50_fpn_1x_coco.py",
        "fcos/fcos_r50_fpn_1x_coco.py",
        "retinanet/retinanet_r50_fpn_1x_coco.py",
        "centripetalnet/centripetalnet_r18_mask_nuclei.py",
        "centripetalnet/centripetalnet_hourglass104_mask_coco.py",
    ],
)
def test_the_shipped_models_take_the_layout(name):
    config = Config.fromfile(ROOT / "configs" / name)
    with torch.device("meta"):
        assert suits_channels_last(MODELS.build(config.model))
