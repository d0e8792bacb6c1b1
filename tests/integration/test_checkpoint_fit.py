"""A checkpoint that does not fit its model may be trained from, but not predicted with."""

from pathlib import Path

import pytest
import torch
from mmcv.cnn import fuse_conv_bn
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmdet.registry import MODELS
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import RUNNERS

from mmdet_ext.engine.quiet_runner import quiet_runner
from mmdet_ext.models.whole_weights import CheckpointMismatchError
from mmdet_ext.predict import Detector
from tests.commands import cli
from tests.runs import FIXTURES, read_weights, stored_config
from tests.runs import MODELS as STORED_MODELS

IMAGE = "shapes/images/val_0001.png"


def stored_checkpoint(model):
    return str(FIXTURES / model / "epoch_8.pth")


def without(model, part):
    """The path of a stored checkpoint that lacks the keys of one part."""
    checkpoint = torch.load(stored_checkpoint(model))
    for key in [key for key in checkpoint["state_dict"] if key.startswith(part)]:
        del checkpoint["state_dict"][key]
    torch.save(checkpoint, "partial.pth")
    return "partial.pth"


def with_runner(config, checkpoint):
    config.load_from = checkpoint
    return RUNNERS.build(config).test()


def with_inferencer(config, checkpoint):
    config.dump("config.py")
    return DetInferencer("config.py", checkpoint, "cpu", palette="random")(IMAGE)


def with_init_detector(config, checkpoint):
    return inference_detector(init_detector(config, checkpoint, "random", "cpu"), IMAGE)


def with_detector(config, checkpoint):
    config.dump("config.py")
    return next(Detector("config.py", checkpoint, "cpu")(IMAGE))


every_way = pytest.mark.parametrize(
    "predict", [with_runner, with_inferencer, with_init_detector, with_detector]
)


@every_way
def test_another_heads_weights_are_refused(project, predict):
    with pytest.raises(CheckpointMismatchError, match=r"ATSSHead.*lacks.*bbox_head\.atss_cls"):
        predict(stored_config("atss", "run"), stored_checkpoint("fcos"))


@pytest.mark.parametrize(
    ("model", "part"),
    [
        ("atss", "backbone.layer2"),
        ("fcos", "backbone.bn1.running_var"),
        ("retinanet", "neck"),
        ("centripetalnet", "bbox_head.tl_off"),
        ("centripetalnet", "mask_head"),
    ],
)
def test_missing_weights_of_any_part_are_refused(project, model, part):
    with pytest.raises(CheckpointMismatchError, match=rf"lacks .*{part}"):
        with_init_detector(stored_config(model, "run"), without(model, part))


def test_a_neck_of_another_shape_is_refused(project):
    config = stored_config("atss", "run")
    config.model.backbone.base_channels *= 2
    config.model.neck.in_channels = [2 * width for width in config.model.neck.in_channels]
    with pytest.raises(CheckpointMismatchError, match=r"backbone\.conv1\.weight has shape"):
        with_init_detector(config, stored_checkpoint("atss"))


def test_a_box_config_takes_the_weights_of_a_mask_model(project):
    config = stored_config("centripetalnet", "run", model=dict(mask_head=None))
    assert len(with_init_detector(config, stored_checkpoint("centripetalnet")).pred_instances)


@pytest.mark.parametrize("model", STORED_MODELS)
def test_weights_for_other_classes_must_be_trained_first(project, model):
    config = stored_config(model, "run", trained=True)
    config.model.bbox_head.num_classes = 5
    if model == "centripetalnet":
        config.model.mask_head.num_classes = 5
    runner = RUNNERS.build(config)
    with pytest.raises(CheckpointMismatchError, match=r"num_classes=5.*has shape"):
        runner.test()
    # A loop of the user's own, which never calls train().
    for layer in runner.model.modules():
        layer.training = True
    batch = next(iter(runner.train_dataloader))
    runner.model.train_step(batch, runner.build_optim_wrapper(config.optim_wrapper))
    assert len(runner.model.eval().test_step(batch)) == len(batch["inputs"])


def test_a_mask_head_is_trained_onto_a_frozen_box_model(project):
    frozen = dict(paramwise_cfg=dict(custom_keys=dict(bbox_head=dict(lr_mult=0))))
    config = stored_config("centripetalnet", "run", optim_wrapper=frozen)
    config.train_cfg.max_epochs = 1
    config.load_from = without("centripetalnet", "mask_head")
    runner = RUNNERS.build(config)
    runner.train()
    assert runner.message_hub.get_scalar("val/coco/bbox_mAP_50").current() > 0


@pytest.mark.slow
def test_fine_tuning_with_ema_gives_a_checkpoint_that_predicts(project):
    ema = [dict(type="EMAHook", momentum=0.5)]
    config = stored_config("atss", "run", custom_hooks=ema, train_cfg=dict(max_epochs=1))
    with pytest.raises(CheckpointMismatchError):
        with_runner(config, stored_checkpoint("fcos"))
    RUNNERS.build(config).train()
    assert "coco/bbox_mAP" in with_runner(config, "run/epoch_1.pth")


def through_sync_batchnorm(model):
    return revert_sync_batchnorm(torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)).eval()


@pytest.mark.parametrize("convert", [fuse_conv_bn, through_sync_batchnorm])
def test_converting_the_norms_neither_brings_nor_ends_a_refusal(project, convert):
    config = stored_config("centripetalnet", "run")
    whole = init_detector(config, stored_checkpoint("centripetalnet"), "random", "cpu")
    assert len(inference_detector(convert(whole), IMAGE).pred_instances)
    partial = init_detector(config, without("centripetalnet", "neck"), "random", "cpu")
    with pytest.raises(CheckpointMismatchError):
        inference_detector(convert(partial), IMAGE)


def test_weights_may_be_loaded_in_parts():
    model = MODELS.build(stored_config("atss", "run").model).eval()
    weights = read_weights(stored_checkpoint("atss"))
    of_neck = {key: weights.pop(key) for key in list(weights) if key.startswith("neck")}
    model.load_state_dict(weights, strict=False)
    with pytest.raises(CheckpointMismatchError, match="neck"):
        model.bbox_head.require_whole_weights()
    model.load_state_dict(of_neck, strict=False)
    model.bbox_head.require_whole_weights()


def fcos_config(signed):
    return stored_config("fcos", "run", model=dict(bbox_head=dict(positive_for_every_box=signed)))


@every_way
def test_a_stored_signed_checkpoint_is_refused_without_signed_distances(project, predict):
    with pytest.raises(CheckpointMismatchError, match="trained with signed distances"):
        predict(fcos_config(signed=False), stored_checkpoint("fcos"))


@pytest.mark.parametrize("signed", [False, True])
def test_a_bare_state_dict_says_how_it_was_trained(project, signed):
    torch.save(MODELS.build(fcos_config(signed).model).state_dict(), "bare.pth")
    with_init_detector(fcos_config(signed), "bare.pth")
    with pytest.raises(CheckpointMismatchError, match=f"needs positive_for_every_box={signed}"):
        with_init_detector(fcos_config(not signed), "bare.pth")


def test_the_stored_config_of_an_unsigned_checkpoint_is_read_and_not_run(project):
    checkpoint = torch.load(stored_checkpoint("fcos"))
    unsigned = fcos_config(signed=False).pretty_text
    checkpoint["meta"]["cfg"] = f"open('ran', 'w')\n{unsigned}"
    torch.save(checkpoint, "unsigned.pth")
    with pytest.raises(CheckpointMismatchError, match="trained without signed distances"):
        with_init_detector(fcos_config(signed=True), "unsigned.pth")
    assert not Path("ran").exists()


def over_resnet_weights(stored_depth, **backbone):
    """A config whose backbone starts from a narrow ResNet of the given depth."""
    config = stored_config("atss", "run", train_cfg=dict(max_epochs=1))
    config.model.backbone.depth = stored_depth
    if stored_depth == 50:
        config.model.neck.in_channels = [4 * width for width in config.model.neck.in_channels]
    torch.save(MODELS.build(config.model.backbone).state_dict(), "resnet.pth")
    config.model.backbone.init_cfg = dict(type="Pretrained", checkpoint="resnet.pth")
    config.model.backbone.update(backbone)
    return config


def test_train_refuses_a_backbone_that_its_weights_do_not_fill(project):
    over_resnet_weights(18, depth=34).dump("deeper.py")
    assert "do not fill the backbone" in cli("train", "deeper.py", code=1)
    assert not list(Path("runs").rglob("*.pth"))


def test_train_takes_a_backbone_with_new_offsets_and_plugins(project):
    plugin = dict(cfg=dict(type="ContextBlock", ratio=0.5), position="after_conv3")
    config = over_resnet_weights(
        50, dcn=dict(type="DCNv2"), stage_with_dcn=(False, False, True), plugins=[plugin]
    )
    quiet_runner(config).train()
    assert any("conv_offset" in key for key in read_weights("run/epoch_1.pth"))
