"""Whole detectors with fast layers beside stock's, and the tools that must keep working."""

import copy
import pickle
from types import SimpleNamespace

import pytest
import torch
from mmcv.cnn import fuse_conv_bn
from mmdet.models.backbones.resnet import Bottleneck
from mmdet.registry import HOOKS, MODELS
from mmengine import Config
from mmengine.model import ExponentialMovingAverage
from torch import nn

from benchmarks.scenes import random_scene
from mmdet_ext.analysis.twins import build_twins
from mmdet_ext.models import folding
from mmdet_ext.models.dense import box_tower
from mmdet_ext.ops import conv, large_maps
from tests.dense import RECIPES
from tests.support import ROOT, assert_same_detections, stock_config, total

SHAPE = (128, 160)
BACKBONES = {
    "resnet50": {},
    "resnet18": {"backbone.depth": 18, "neck.in_channels": [16, 32, 64, 128]},
    "resnext": {"backbone.type": "ResNeXt", "backbone.groups": 2, "backbone.base_width": 8},
    "avg_down": {"backbone.avg_down": True},
    "deep_stem": {"backbone.deep_stem": True},
    "checkpointed": {"backbone.with_cp": True},
    "live_norms": {"backbone.norm_eval": False, "backbone.frozen_stages": -1},
    "dcn": {"backbone.dcn": dict(type="DCNv2"), "backbone.stage_with_dcn": [0, 0, 0, 1]},
}


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Take every fast path also on these small maps, and count Winograd's convolutions."""
    calls = []
    original = conv.winograd_conv2d

    def counted(*args):
        calls.append(args[1].shape)
        return original(*args)

    monkeypatch.setattr(conv, "winograd_conv2d", counted)
    monkeypatch.setattr(conv, "winograd_is_faster", lambda shape, _: shape[2] >= 8)
    monkeypatch.setattr(large_maps, "MIN_BYTES", 0)
    monkeypatch.setattr(box_tower, "MIN_SPARSE_WORK", 0)
    monkeypatch.setattr(box_tower, "MAX_SPARSE_SHARE", 0.6)
    return calls


def narrow(model_cfg, **changes):
    config = Config(model_cfg)
    config.merge_from_dict(
        {
            "backbone": dict(base_channels=16, zero_init_residual=False, init_cfg=None),
            "neck": dict(in_channels=[64, 128, 256, 512], out_channels=32),
            "bbox_head": dict(in_channels=32, feat_channels=32, stacked_convs=2, num_classes=3),
            "test_cfg": dict(score_thr=0, nms_pre=10),
        }
    )
    config.merge_from_dict(changes)
    return config.to_dict()


def model_cfg(recipe="atss", **changes):
    return narrow(Config.fromfile(ROOT / "configs" / RECIPES[recipe]).model, **changes)


def like_trained(model):
    """Norms that scale and shift, and class scores that do not tie."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.data.uniform_(0.3, 0.8)
            layer.bias.data.normal_(std=0.1)
            layer.running_mean.normal_(std=0.1)
            layer.running_var.uniform_(0.5, 1.5)
    for name, weight in model.bbox_head.named_parameters():
        if weight.ndim == 4 and "cls" in name:
            weight.data.normal_(std=0.05)
    return without_kinks(model)


def without_kinks(model):
    """Smooth activations, but in the box tower, whose fast path needs its ReLU.

    On maps this small, one ReLU whose input rounds to the other side of 0 moves the gradient by up
    to a percent, also between stock in fp32 and stock in fp64.
    """
    for name, layer in model.named_modules():
        for child_name, child in layer.named_children():
            if type(child) is nn.ReLU and "reg_convs" not in name:
                setattr(layer, child_name, nn.SiLU())
    return model


def twins(recipe="atss", **changes):
    ours, stock = build_twins(model_cfg(recipe, **changes))
    assert type(ours).__module__.startswith("mmdet_ext.")
    assert list(ours.state_dict()) == list(stock.state_dict())
    stock.load_state_dict(like_trained(ours).state_dict())
    return ours, without_kinks(stock)


def batch(counts=(3, 1)):
    samples = [random_scene(SHAPE, n, seed, 3).sample() for seed, n in enumerate(counts)]
    return torch.randn(len(counts), 3, *SHAPE), samples


def gradients(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad]).double()


def assert_same_step(ours, stock, inputs, samples):
    losses = [model.train().loss(inputs, samples) for model in (ours, stock)]
    torch.testing.assert_close(*losses, rtol=1e-5, atol=1e-6)
    for loss in losses:
        total(loss).backward()
    assert (gradients(ours) - gradients(stock)).norm() < 1e-4 * gradients(stock).norm()


@torch.no_grad()
def assert_same_prediction(ours, stock, inputs, samples):
    results = [model.eval().predict(inputs, copy.deepcopy(samples)) for model in (ours, stock)]
    for mine, theirs in zip(*results, strict=True):
        assert len(theirs.pred_instances) > 5
        assert_same_detections(mine.pred_instances, theirs.pred_instances)


@pytest.mark.parametrize(
    ("recipe", "backbone"),
    [("retina", "resnet50"), ("fcos", "resnet50"), *(("atss", name) for name in BACKBONES)],
)
def test_losses_gradients_and_detections(recipe, backbone, calls):
    ours, stock = twins(recipe, **BACKBONES[backbone])
    assert_same_step(ours, stock, *batch())
    assert_same_prediction(ours, stock, *batch())
    assert calls


def test_frozen_norms_are_folded_and_hooked_ones_are_not(monkeypatch):
    ours, _ = twins()
    norms = []
    batch_norm = torch.nn.functional.batch_norm
    monkeypatch.setattr(
        "torch.nn.functional.batch_norm", lambda x, *args: norms.append(x) or batch_norm(x, *args)
    )
    stage = ours.train().backbone.layer1
    feat = torch.randn(2, 16, 32, 40)
    stage(feat)
    assert norms == []

    seen = []
    stage[0].conv2.register_forward_hook(lambda layer, inputs, output: seen.append(output))
    stage[1].norm1.register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0]))
    stage(feat)
    assert len(seen) == 2 and all(a is b for a, b in zip(seen, norms, strict=True))


@pytest.fixture
def overwritten(monkeypatch):
    """The names of the functions that have written over a map."""
    names = []

    def record(name):
        function = getattr(large_maps, name)
        monkeypatch.setattr(large_maps, name, lambda *args: names.append(name) or function(*args))

    record("add_conv_relu_")
    record("group_norm_")
    return names


def twins_with_relus(backbone="resnet50"):
    pair = twins(**BACKBONES[backbone])
    for model in pair:
        for block in model.modules():
            if isinstance(block, Bottleneck):
                block.relu = nn.ReLU(inplace=True)
    return pair


@pytest.mark.parametrize("backbone", ["resnet50", "resnext", "avg_down"])
def test_prediction_writes_over_shortcuts_and_normalized_maps(backbone, overwritten):
    assert_same_prediction(*twins_with_relus(backbone), *batch())
    assert overwritten.count("add_conv_relu_") == 3 + 4 + 6  # the last stage is not folded
    assert overwritten.count("group_norm_") == 2 * 2 * 5


def test_training_writes_over_the_frozen_stage_alone(overwritten):
    ours, stock = twins_with_relus()
    inputs, samples = batch()
    losses = [model.train().loss(inputs, samples) for model in (ours, stock)]
    torch.testing.assert_close(*losses, rtol=1e-5, atol=1e-6)
    total(losses[0]).backward()
    assert overwritten == ["add_conv_relu_"] * 3


@pytest.mark.parametrize(
    "name", ["backbone.layer1.0", "backbone.layer1.0.downsample", "bbox_head.cls_convs.0.conv"]
)
def test_a_map_that_a_hook_has_seen_is_not_overwritten(name):
    ours, _ = twins_with_relus()
    seen = []
    layer = ours.get_submodule(name)
    layer.register_forward_hook(lambda _, __, output: seen.append((output, output.clone())))
    inputs, _ = batch()
    with torch.no_grad():
        ours.eval()(inputs.to(memory_format=torch.channels_last))
    assert seen and all(torch.equal(output, copy) for output, copy in seen)


@pytest.mark.parametrize(
    "name", ["backbone.maxpool", "backbone.layer2.0.relu", "bbox_head.cls_convs.0.gn"]
)
def test_a_hook_on_a_layer_of_large_maps_is_called(name):
    pair = twins_with_relus()
    for model in pair:
        model.get_submodule(name).register_forward_hook(lambda _, __, output: 1.1 * output)
    assert_same_prediction(*pair, *batch())
    inputs, samples = batch()
    losses = [model.train().loss(inputs, samples) for model in pair]
    torch.testing.assert_close(*losses, rtol=1e-5, atol=1e-6)


def test_prediction_in_inference_mode():
    with torch.inference_mode():
        assert_same_prediction(*twins_with_relus(), *batch())


def test_a_short_training_follows_stocks_curve():
    inputs, samples = batch()
    curves = []
    for model in twins("retina", **BACKBONES["resnet18"]):
        optimizer = torch.optim.SGD(model.train().parameters(), lr=0.03, momentum=0.9)
        curves.append([])
        for _ in range(10):
            optimizer.zero_grad()
            loss = total(model.loss(inputs, samples))
            loss.backward()
            optimizer.step()
            curves[-1].append(loss.item())
    assert curves[1][-1] < 0.9 * curves[1][0]
    torch.testing.assert_close(*curves, rtol=1e-4, atol=0)


def test_copies_averages_and_fused_norms_give_the_same():
    ours, stock = twins(**BACKBONES["resnet18"])
    average = ExponentialMovingAverage(ours)
    average.update_parameters(ours)
    fused = fuse_conv_bn(copy.deepcopy(ours).eval())
    for model in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), average.module, fused):
        assert_same_prediction(model, stock, *batch())


def test_features_and_outputs_keep_stocks_layout():
    ours, stock = twins(**BACKBONES["resnet18"])
    inputs, _ = batch()
    outputs = [[model.extract_feat(inputs), *model(inputs)] for model in (ours, stock)]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    assert all(level.is_contiguous() for output in outputs[0] for level in output)


def autocast(model, inputs):
    with torch.autocast("cpu", torch.bfloat16):
        model(inputs)


@pytest.mark.parametrize(
    "run",
    [
        autocast,
        lambda model, inputs: torch.jit.trace(model, inputs, check_trace=False),
        lambda model, inputs: torch.fx.symbolic_trace(model.layer1[0]),
        lambda model, inputs: torch.export.export(model.layer1, (torch.randn(1, 16, 16, 16),)),
        lambda model, inputs: torch.compile(model, backend="aot_eager", fullgraph=True)(inputs),
        lambda model, inputs: model.double()(inputs.double()),
    ],
    ids=["autocast", "trace", "fx", "export", "compile", "fp64"],
)
def test_torchs_own_convolution_runs_under(run, calls):
    model = MODELS.build(model_cfg(**BACKBONES["resnet18"])).backbone
    model.eval()
    run(model, batch()[0])
    assert calls == []


@pytest.mark.parametrize("recipe", ["retina", "centripetalnet"])
def test_one_key_turns_it_off(recipe, calls):
    if recipe == "retina":
        settings = model_cfg(recipe)
    else:
        settings = Config.fromfile(ROOT / "configs/centripetalnet/centripetalnet_demo.py").model
    for fast_layers in (False, True):
        model = MODELS.build(Config(dict(settings, fast_layers=fast_layers)))
        model.loss(*batch())
        has_fast_types = any(
            type(layer).__module__ in (conv.__name__, folding.__name__) for layer in model.modules()
        )
        assert bool(calls) == has_fast_types == fast_layers


def test_a_subclass_or_a_patch_keeps_its_own_forward(monkeypatch):
    class Halving(nn.Conv2d):
        def forward(self, x):
            return super().forward(x) / 2

    pair = twins()
    for model in pair:
        model.backbone.layer1[0].conv2.__class__ = Halving
    HOOKS.build(dict(type="FastLayersHook")).before_run(SimpleNamespace(model=pair[0]))
    assert type(pair[0].backbone.layer1[0].conv2) is Halving
    assert_same_prediction(*pair, *batch())

    forward = Bottleneck.forward
    monkeypatch.setattr(Bottleneck, "forward", lambda self, x: 1.1 * forward(self, x))
    assert_same_prediction(*pair, *batch())


def test_the_hook_gives_it_to_gfl(calls):
    stock = MODELS.build(Config(narrow(stock_config("gfl/gfl_r50_fpn_1x_coco.py").model)))
    stock.init_weights()
    ours = copy.deepcopy(like_trained(stock))
    HOOKS.build(dict(type="FastLayersHook")).before_run(SimpleNamespace(model=ours))
    assert_same_step(ours, stock, *batch())
    assert (32, 32, 3, 3) in calls and (16, 16, 3, 3) in calls


@pytest.mark.parametrize("counts", [(1, 0), (0, 0), (30, 2)])
def test_the_box_tower_runs_only_round_the_positives(counts, monkeypatch):
    cells = []
    conv_neighbors = box_tower.conv_neighbors

    def counted(feats, neighbors, layer):
        cells.append(len(neighbors.inds))
        return conv_neighbors(feats, neighbors, layer)

    monkeypatch.setattr(box_tower, "conv_neighbors", counted)
    assert_same_step(*twins("retina", **BACKBONES["resnet18"]), *batch(counts))
    assert cells and bool(sum(cells)) == bool(sum(counts))


@pytest.mark.parametrize(
    "change",
    [
        lambda head: head.reg_convs[0].register_forward_hook(lambda *args: args[2] + 1),
        lambda head: head.retina_reg.register_forward_hook(lambda *args: args[2] + 1),
        lambda head: head.register_forward_hook(
            lambda *args: (args[2][0], [2 * b for b in args[2][1]])
        ),
        lambda head: setattr(head.reg_convs[1], "activate", nn.SiLU()),
        lambda head: setattr(head.reg_convs[1], "with_activation", False),
        lambda head: setattr(head.reg_convs[1].conv, "padding_mode", "replicate"),
    ],
)
def test_a_changed_box_tower_runs_whole(change):
    pair = twins("retina", **BACKBONES["resnet18"])
    for model in pair:
        change(model.bbox_head)
    assert_same_step(*pair, *batch())
