"""Users' subclasses, layers and patches round the corner head: each is run, or refused by name."""

import numpy as np
import pytest
import torch
from mmcv.cnn import ConvModule
from mmcv.ops import DeformConv2d
from mmdet.models import CentripetalHead as StockHead
from mmdet.models.dense_heads.corner_head import CornerHead
from mmdet.registry import MODELS
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks
from mmengine import ConfigDict
from torch import nn
from torch.testing import assert_close

from mmdet_ext.apis.export.corner import CornerGraph
from mmdet_ext.apis.export.graph import ExportError
from mmdet_ext.data.transforms.center_crop import RandomCenterCropPad
from mmdet_ext.models import CentripetalHead, overrides
from mmdet_ext.models.corner import head as head_module
from tests.corners import light_head
from tests.support import assert_same_detections, instances, sample, stock_config, total

# The small maps have more peaks than this, so stock adds no arbitrary cells.
TEST_CFG = ConfigDict(stock_config("centripetalnet/*.py").model.test_cfg, corner_topk=40)
STOCK_ARGUMENTS = dict(num_classes=3, in_channels=8, num_feat_levels=1, corner_emb_channels=0)
LAYER_STEPS = [
    "_init_layers",
    "_make_layers",
    "_init_corner_kpt_layers",
    "_init_centripetal_layers",
]
FORWARD_STEPS = ["forward", "forward_single"]
LOSS_STEPS = ["loss_by_feat", "get_targets", "loss_by_feat_single"]
PREDICT_STEPS = ["predict_by_feat", "_predict_by_feat_single", "_decode_heatmap", "_bboxes_nms"]


@pytest.fixture
def log(monkeypatch):
    lines = []
    monkeypatch.setattr(overrides, "print_log", lambda line, **_: lines.append(line))
    return lines


def overriding(step, calls, base=CentripetalHead):
    """A subclass whose ``step`` records its calls, and otherwise does as before."""

    def method(self, *args, **kwargs):
        calls.append(step)
        return getattr(base, step)(self, *args, **kwargs)

    return type("MyHead", (base,), {step: method})


def batch():
    """Maps and samples. The original image is so large that no box is clipped."""
    gt = instances([[3, 5, 25, 30], [13, 17, 44, 41]], [0, 2])
    return [torch.randn(1, 8, 16, 16)], [sample((64, 64), gt, ori_shape=(99, 99))]


def with_many_pairs(head):
    for shifts in (head.tl_centripetal_shift, head.br_centripetal_shift):
        shifts[0][-1].conv.bias.data.fill_(1)
    return head


@pytest.mark.parametrize("step", LAYER_STEPS + FORWARD_STEPS + LOSS_STEPS + PREDICT_STEPS)
def test_an_overridden_step_is_called_and_the_results_stay(log, step):
    calls = []
    plain = with_many_pairs(CentripetalHead(**STOCK_ARGUMENTS, test_cfg=TEST_CFG))
    head = overriding(step, calls)(**STOCK_ARGUMENTS, test_cfg=TEST_CFG)
    assert bool(calls) == (step in LAYER_STEPS)
    head.load_state_dict(plain.state_dict())
    feats, samples = batch()

    calls.clear()
    assert_close(head.loss(feats, samples), plain.loss(feats, samples), rtol=1e-4, atol=1e-6)
    assert bool(calls) == (step in FORWARD_STEPS + LOSS_STEPS)

    calls.clear()
    (found,) = head.predict(feats, samples)
    assert bool(calls) == (step in FORWARD_STEPS + PREDICT_STEPS)
    assert len(found) > 5
    assert_same_detections(found, plain.predict(feats, samples)[0])

    expected_lines = 0 if step == "_init_layers" else 1  # which leaves the fast path as it is
    assert sum(f"MyHead.{step}." in line for line in log) == expected_lines


def test_a_plain_head_logs_nothing_and_another_heatmap_loss_is_named_once(log):
    feats, samples = batch()
    head = light_head()
    head.loss(feats, samples)
    head.predict(feats, samples)
    assert log == []
    head = light_head(loss_heatmap=dict(type="MSELoss"))
    head.loss(feats, samples)
    head.loss(feats, samples)
    assert len(log) == 1
    assert "MSELoss" in log[0]


def test_an_nms_that_is_left_to_mmcv_is_named(log):
    head = light_head(test_cfg=dict(nms=dict(type="nms", iou_threshold=0.5, max_num=7)))
    head.predict(*batch())
    assert len(log) == 1
    assert "max_num" in log[0]


@pytest.mark.parametrize("step", ["_train_aug", "_crop_image_and_paste", "_filter_boxes"])
def test_an_overridden_step_of_the_crop_is_called(step):
    calls = []
    crop = overriding(step, calls, RandomCenterCropPad)(
        (64, 64), mean=[0] * 3, std=[1] * 3, to_rgb=False, test_pad_mode=None
    )
    gt_bboxes = HorizontalBoxes(torch.tensor([[20.0, 20, 44, 44]]))
    results = crop(dict(img=np.ones((64, 64, 3), "f"), gt_bboxes=gt_bboxes))
    assert calls
    assert len(results["gt_bboxes"]) == 1


@pytest.mark.parametrize(
    ("step", "changes", "setting"),
    [
        ("_make_layers", {}, "feat_channels=8"),
        ("get_targets", dict(ignore_crowds=True), "ignore_crowds=True"),
        ("get_targets", dict(adaption=dict(type="NoAdaption")), "adaption=NoAdaption"),
        ("loss_by_feat_single", dict(grouping=dict(type="EmbeddingGrouping")), "EmbeddingGrouping"),
        ("forward", dict(grouping=dict(type="TripletGrouping")), "grouping=TripletGrouping"),
        ("_decode_heatmap", dict(test_cfg={}), "distance_threshold=None"),
        ("_bboxes_nms", dict(test_cfg=dict(TEST_CFG, max_pairs=7)), "max_pairs=7"),
    ],
)
def test_a_setting_that_stocks_code_would_skip_is_refused(step, changes, setting):
    with pytest.raises(ValueError, match=f"MyHead.{step}.*{setting}"):
        light_head(overriding(step, []), **changes).loss(*batch())


def test_a_variant_takes_an_override_that_needs_none_of_stocks_code():
    calls = []
    variant = dict(grouping=dict(type="EmbeddingGrouping"), adaption=dict(type="NoAdaption"))
    losses = light_head(overriding("loss_by_feat", calls), **variant).loss(*batch())
    assert calls == ["loss_by_feat"]
    assert list(losses) == ["det_loss", "off_loss", "pull_loss", "push_loss"]


def test_a_replaced_layer_is_run_on_whole_maps(log):
    head = light_head()
    feats, samples = batch()
    expected = head.loss(feats, samples)
    mmcvs = DeformConv2d(8, 8, 3, padding=1)
    mmcvs.load_state_dict(head.tl_feat_adaption[0].state_dict())
    head.tl_feat_adaption[0] = mmcvs
    losses = head.loss(feats, samples)
    assert_close(losses, expected)
    total(losses).backward()
    assert mmcvs.weight.grad.any()
    assert len(log) == 1
    assert "DeformConv2d in CentripetalHead.tl_feat_adaption" in log[0]


CHANGES = dict(
    activation=lambda branch: branch.append(nn.Sigmoid()),
    norm=lambda branch: branch.add_module("0", ConvModule(8, 8, 3, 1, 1, norm_cfg=dict(type="BN"))),
    dilation=lambda branch: branch[0].add_module("conv", nn.Conv2d(8, 8, 3, 1, 2, dilation=2)),
    groups=lambda branch: branch[0].add_module("conv", nn.Conv2d(8, 8, 3, 1, 1, groups=2)),
    other_relu=lambda branch: branch[0].add_module("activate", nn.LeakyReLU(0.5)),
    hook=lambda branch: branch.register_forward_hook(lambda _, __, output: output + 1),
    inner_hook=lambda branch: branch[1].conv.register_forward_pre_hook(lambda _, x: x[0] + 1),
)


@pytest.mark.parametrize("change", CHANGES)
def test_a_branch_that_is_changed_inside_is_run_whole(log, change):
    head = light_head()
    CHANGES[change](head.tl_off[0])
    feats, samples = batch()
    expected = head.tl_off[0](head.tl_pool[0](feats[0]))
    assert_close(head(feats)[2][0], expected)
    assert total(head.loss(feats, samples)).isfinite()
    assert len(log) == 1
    assert "changed Branch in CentripetalHead.tl_off" in log[0]


def test_a_plain_convolution_in_a_branch_keeps_the_fast_path(log):
    head = light_head()
    head.tl_off[0][0].conv = nn.Conv2d(8, 8, 3, padding=1, bias=False)
    feats, _ = batch()
    assert_close(head(feats)[2][0], head.tl_off[0](head.tl_pool[0](feats[0])))
    assert log == []


@pytest.mark.parametrize(
    ("variant", "name"),
    [
        (dict(grouping=dict(type="EmbeddingGrouping")), "br_emb"),
        (dict(grouping=dict(type="TripletGrouping")), "ct_off"),
        (dict(adaption=dict(type="DeformableAdaption")), "tl_dcn_offset"),
        (dict(adaption=dict(type="RoIConvAdaption")), "tl_guiding_shift"),
    ],
)
def test_a_changed_layer_of_a_variant_is_refused(variant, name):
    head = light_head(**variant)
    getattr(head, name)[0].append(nn.Sigmoid())
    with pytest.raises(ValueError, match=f"changed .* in CentripetalHead.{name}"):
        head.loss(*batch())


@pytest.mark.parametrize(
    ("grouping", "changes", "named"),
    [
        ("EmbeddingGrouping", dict(test_cfg=dict(distance_threshold=0.2)), ["distance_threshold"]),
        ("TripletGrouping", dict(test_cfg=dict(large_area=9)), ["large_area"]),
        ("TripletGrouping", dict(test_cfg=dict(central_shares=(1, 1))), ["central_shares"]),
        ("EmbeddingGrouping", dict(corner_emb_channels=4), ["corner_emb_channels"]),
        ("CentripetalGrouping", dict(loss_embedding=dict(type="L1Loss")), ["loss_embedding"]),
        ("CentripetalGrouping", dict(test_cfg=dict(distance_threshold=0.2, large_area=9)), []),
        ("TripletGrouping", dict(test_cfg=dict(TEST_CFG, distance_threshold=None)), []),
    ],
)
def test_a_setting_that_the_grouping_does_not_read_is_named(monkeypatch, grouping, changes, named):
    lines = []
    monkeypatch.setattr(head_module, "print_log", lambda line, **_: lines.append(line))
    light_head(grouping=dict(type=grouping), **changes)
    assert [line.split()[0].removeprefix("test_cfg.") for line in lines] == named


@pytest.mark.parametrize(
    ("owner", "step"),
    [(StockHead, "predict_by_feat"), (StockHead, "forward_single"), (CornerHead, "_bboxes_nms")],
)
def test_a_patch_of_stocks_class_is_called_as_mmdeploys_rewriters_are(monkeypatch, owner, step):
    head = light_head(test_cfg=TEST_CFG)
    original = getattr(owner, step)
    calls = []

    def rewriter(self, *args, **kwargs):
        calls.append(step)
        return original(self, *args, **kwargs)

    monkeypatch.setattr(owner, step, rewriter)
    head.predict(*batch())
    assert calls == [step]


def test_a_trace_of_predict_follows_its_input():
    head = with_many_pairs(light_head(test_cfg=TEST_CFG)).eval().requires_grad_(False)
    (feat,), samples = batch()
    metas = [samples[0].metainfo]

    def best_scores(feat):
        return head.predict_by_feat(*head([feat]), metas, with_nms=False)[0].scores[:5]

    traced = torch.jit.trace(best_scores, feat, check_trace=False)
    other = torch.randn_like(feat)
    assert_close(traced(other), best_scores(other))


def detector(head_type=CentripetalHead, **changes):
    bbox_head = dict(STOCK_ARGUMENTS, feat_channels=8, pool_channels=4)
    settings = ConfigDict(
        type="CornerNet",
        data_preprocessor=dict(type="DetDataPreprocessor"),
        backbone=dict(type="ResNet", depth=18, base_channels=16, num_stages=1, strides=[1]),
        neck=dict(type="FinestLevelFPN", in_channels=[16], out_channels=8),
        bbox_head=dict(bbox_head, type=head_type),
        **changes,
    )
    settings.backbone.update(dilations=[1], out_indices=[0])
    return MODELS.build(settings)


@pytest.mark.parametrize("step", ["loss", "get_targets"])
def test_an_override_is_also_called_beside_a_mask_head(step):
    calls = []
    mask_head = dict(type="FCNMaskHead", in_channels=8, conv_out_channels=4, num_classes=3)
    model = detector(overriding(step, calls), mask_head=mask_head)
    _, samples = batch()
    samples[0].gt_instances.masks = BitmapMasks(torch.ones(2, 64, 64).byte().numpy(), 64, 64)
    losses = model.loss(torch.randn(1, 3, 64, 64), samples)
    assert calls == [step]
    assert losses["loss_mask"] > 0
    assert model.bbox_head.tl_pool[0].conv1.bn.num_batches_tracked == 1


@pytest.mark.parametrize("step", ["predict", "forward_single", "_decode_heatmap"])
def test_export_refuses_an_override_that_it_would_skip(step):
    with pytest.raises(ExportError, match=f"MyHead.{step}"):
        CornerGraph(detector(overriding(step, []), test_cfg=TEST_CFG))


class ViewNorm(nn.GroupNorm):
    """A user's norm that raises on a channels-last map."""

    def forward(self, feat):
        feat.view(len(feat), -1)
        return super().forward(feat)


def test_channels_last_reaches_only_layers_that_are_known():
    inputs = torch.randn(1, 3, 288, 288)  # the pooling of smaller maps drops the layout
    _, samples = batch()

    model = detector().eval()
    feats = model.extract_feat(inputs)
    assert not feats[0].is_contiguous()
    assert not model.bbox_head.forward_sparse([feats[0].contiguous()])["tl"].pooled.is_contiguous()
    expected = model.bbox_head(feats)

    # Swapped in after the model was built, and after it has run.
    model.neck.out_conv = nn.Sequential(model.neck.out_conv, ViewNorm(1, 8))
    assert model.extract_feat(inputs)[0].is_contiguous()
    assert_close(model.bbox_head([feats[0].contiguous()]), expected)

    model.bbox_head.tl_pool[0].conv1.bn = ViewNorm(1, 8)
    assert model.bbox_head.forward_sparse(feats)["tl"].pooled.is_contiguous()
    assert total(model.bbox_head.loss(feats, samples)).isfinite()
