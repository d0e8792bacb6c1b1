"""timm's models as backbones."""

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from mmdet_ext.apis.plan import SIZES
from mmdet_ext.models import TimmBackbone
from mmdet_ext.models.channels_last import suits_channels_last, use_channels_last
from mmdet_ext.models.timm_backbone import BackboneError

MOBILENET = SIZES["n"].backbone


# Three of timm's ways to give maps: its own class, flattened stages, and channels as the last axis.
@pytest.mark.parametrize("name", [MOBILENET, "resnet10t", "convnext_atto", "mambaout_femto"])
def test_the_maps_have_their_strides_and_the_first_stage_is_frozen(name):
    backbone = TimmBackbone(name, out_strides=(4, 8, 32), frozen_stride=4).train()
    images = torch.randn(2, 3, 64, 96)
    feats = backbone(images)
    assert [feat.shape[1] for feat in feats] == backbone.out_channels
    assert [feat.shape[2:] for feat in feats] == [(16, 24), (8, 12), (2, 3)]
    assert [feat.requires_grad for feat in feats] == [False, True, True]
    assert_close(backbone.eval()(images)[0], feats[0])  # so its norms ignore the batch


@pytest.mark.parametrize("size", SIZES)
def test_each_size_gives_the_same_in_channels_last(size):
    backbone = TimmBackbone(SIZES[size].backbone).eval()
    images = torch.randn(1, 3, 64, 96)
    expected = backbone(images)
    assert suits_channels_last(backbone)
    use_channels_last(backbone)
    for feat, expected_feat in zip(backbone(images), expected, strict=True):
        assert (feat - expected_feat).abs().max() <= 1e-4 * expected_feat.abs().max()


def test_a_model_with_untested_layers_keeps_the_usual_layout():
    assert not suits_channels_last(TimmBackbone("convnext_atto"))


def test_it_computes_what_timm_does_also_under_autocast(tmp_path):
    classifier = timm.create_model(MOBILENET).eval()
    save_file(classifier.state_dict(), tmp_path / "model.safetensors")
    backbone = TimmBackbone(MOBILENET, pretrained=str(tmp_path / "model.safetensors")).eval()
    backbone.init_weights()
    images = torch.randn(1, 3, 64, 64)
    expected = classifier.forward_features(images)
    assert_close(backbone(images)[-1], expected)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = backbone(images)[-1]
    assert rounded.dtype == torch.bfloat16
    assert (rounded - expected).norm() < 0.05 * expected.norm()


def test_depthwise_kernels_can_be_frozen():
    backbone = TimmBackbone(MOBILENET, freeze_depthwise=True)
    frozen = [name for name, param in backbone.named_parameters() if not param.requires_grad]
    assert len(frozen) > 10
    assert all(".dw_" in name and name.endswith("conv.weight") for name in frozen)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no_such_net", "has no model"),
        ("resnet18.no_such_tag", "no_such_tag"),
        ("test_vit", "has maps at the strides"),
        ("swin_tiny_patch4_window7_224", "images of every size"),
    ],
)
def test_a_model_that_cannot_serve_is_refused(name, cause):
    with pytest.raises(BackboneError, match=cause):
        TimmBackbone(name).require_any_input_size()


def test_missing_weights_are_refused_with_the_way_round(tmp_path):
    backbone = TimmBackbone(MOBILENET, pretrained=str(tmp_path / "gone.safetensors"))
    with pytest.raises(BackboneError, match=r"model\.backbone\.pretrained"):
        backbone.init_weights()
