"""CentripetalNet through mmengine's runner: stock's config, masks, flips, scales and pictures."""

import copy

import pytest
import torch
from mmdet.models import CentripetalHead as StockHead
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_flip
from mmengine import Config
from mmengine.runner import Runner

from mmdet_ext import viz
from mmdet_ext.data.shapes import CLASSES, write_shapes
from mmdet_ext.models import CentripetalHead
from tests.support import ROOT, stock_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    write_shapes(root, train=4, val=0)
    (root / "annotations/val.json").write_bytes((root / "annotations/train.json").read_bytes())
    return root


def on_shapes(config, shapes, work_dir):
    """Train and test on the same few images."""
    files, dataset = dict(source=str(shapes)), dict(metainfo=dict(classes=CLASSES))
    if config.val_evaluator.type == "CocoMetric":
        files = dict(ann_file=str(shapes / "annotations/train.json"))
        dataset |= dict(data_root=str(shapes), data_prefix=dict(img="images/"))
    dataset |= files
    for split in ("train", "val", "test"):
        config[f"{split}_dataloader"].update(
            dataset=dataset, num_workers=0, persistent_workers=False
        )
    config.val_evaluator.update(files), config.test_evaluator.update(files)
    config.merge_from_dict(
        dict(work_dir=str(work_dir), log_level="WARNING", randomness=dict(seed=0))
    )
    return config


def with_views(config, checkpoint):
    """As `mim test --tta` sets it up."""
    config = Config(config.to_dict())
    config.model = dict(config.tta_model, module=config.model)
    config.test_dataloader.dataset.pipeline = config.tta_pipeline
    config.load_from, config.resume = str(checkpoint), False
    return Runner.from_cfg(config)


def test_stocks_config_resumes_from_stock_and_flip_tests(shapes, tmp_path):
    config = on_shapes(stock_config("centripetalnet/*.py"), shapes, tmp_path)
    config.model.backbone.update(stage_channels=[8] * 6, stage_blocks=[1] * 6, feat_channel=8)
    config.model.bbox_head.update(in_channels=8, num_classes=3)
    crop, resize = config.train_dataloader.dataset.pipeline[3:5]
    crop.crop_size = resize.scale = (95, 95)
    config.train_cfg.update(max_epochs=1, val_interval=2)
    MODELS.register_module("StockCentripetalHead", module=StockHead, force=True)
    config.model.bbox_head.type = "StockCentripetalHead"
    first = Runner.from_cfg(config)
    first.train()

    config.model.bbox_head.type = "CentripetalHead"
    config.resume = True
    config.train_cfg.max_epochs = 2
    second = Runner.from_cfg(config)
    assert type(second.train().bbox_head) is CentripetalHead
    assert {int(state["step"]) for state in second.optim_wrapper.optimizer.state.values()} == {2}
    first.load_checkpoint(str(tmp_path / "epoch_2.pth"), strict=True)

    runner = with_views(config, tmp_path / "epoch_2.pth")
    runner.load_or_resume()
    model = runner.model.eval()
    head = model.module.bbox_head
    for shifts in (head.tl_centripetal_shift, head.br_centripetal_shift):
        shifts[-1][-1].conv.bias.data.fill_(2)  # so that corners pair after only two steps
    batch = next(iter(runner.test_dataloader))
    with torch.no_grad():
        views = [
            model.module.test_step(dict(inputs=inputs, data_samples=copy.deepcopy(samples)))[0]
            for inputs, samples in zip(batch["inputs"], batch["data_samples"], strict=True)
        ]
        merged = model.test_step(batch)[0].pred_instances.bboxes
    assert sorted(view.flip for view in views) == [False, True]
    is_from_view = []
    for view in views:
        bboxes = view.pred_instances.bboxes
        if view.flip:
            bboxes = bbox_flip(bboxes, view.ori_shape)
        is_from_view.append(torch.cdist(merged, bboxes, p=torch.inf).amin(1) < 0.01)
    assert all(is_from.any() for is_from in is_from_view)
    assert torch.stack(is_from_view).any(0).all()


@pytest.fixture(scope="module")
def masked(shapes, tmp_path_factory):
    """The light mask config, overfitted, with the COCO config's padding and test views."""
    folder = tmp_path_factory.mktemp("masked")
    config = Config.fromfile(ROOT / "configs/centripetalnet/centripetalnet_r18_mask_nuclei.py")
    coco = Config.fromfile(ROOT / "configs/centripetalnet/centripetalnet_hourglass104_mask_coco.py")
    config = on_shapes(config, shapes, folder)
    config.model.backbone.update(base_channels=8, frozen_stages=-1, init_cfg=None)
    config.model.neck.in_channels = [8, 16, 32, 64]
    config.model.bbox_head.num_classes = config.model.mask_head.num_classes = 3
    config.model.test_cfg.update(corner_topk=20, score_thr=0.2)
    views = coco.tta_pipeline[1].transforms
    views[0] = [dict(type="Resize", scale_factor=scale) for scale in (0.75, 1.0)]
    views[2][0].update(test_pad_mode=["size_divisor", 32], test_pad_add_pix=0)
    config.tta_model, config.tta_pipeline = coco.tta_model, coco.tta_pipeline
    pipeline = config.train_dataloader.dataset.pipeline
    pipeline[2] = dict(type="RandomChoiceResize", scales=[(96, 96), (128, 128)])
    pipeline[3] = dict(type="RandomFlip", prob=0.5)
    config.test_dataloader.dataset.pipeline[1].scale = (96, 96)
    config.optim_wrapper.update(
        optimizer=dict(lr=8e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1)))
    )
    config.train_cfg.update(max_epochs=200, val_interval=200)
    config.default_hooks.checkpoint.interval = 200
    config.dump(folder / "config.py")
    runner = Runner.from_cfg(config)
    runner.train()
    return config, folder, runner.test()


def test_masks_are_learned_in_the_original_frame(masked):
    assert masked[2]["coco/segm_mAP_75"] > 0.8


def test_masks_go_through_flips_and_scales(masked):
    config, folder, _ = masked
    assert with_views(config, folder / "epoch_200.pth").test()["coco/segm_mAP_75"] > 0.8
    config = Config(config.to_dict())
    config.tta_pipeline[1].transforms[1].pop()  # the flipped views alone
    assert with_views(config, folder / "epoch_200.pth").test()["coco/segm_mAP_75"] > 0.8


def test_views_that_do_not_say_their_scale_are_refused(masked):
    config = Config(masked[0].to_dict())
    pack = config.tta_pipeline[1].transforms[-1][0]
    pack.meta_keys = [key for key in pack.meta_keys if key != "scale_factor"]
    with pytest.raises(ValueError, match="Add 'scale_factor'"):
        with_views(config, masked[1] / "epoch_200.pth").test()


def test_pictures_show_the_shifts_stars_and_heatmaps(masked, shapes, tmp_path):
    folder = masked[1]
    seen = viz.inspect_corners(
        folder / "config.py", folder / "epoch_200.pth", shapes / "images/train_0001.png"
    )
    arrows = viz.draw_shifts(seen).axes[0].collections[0]
    tips = torch.tensor([arrows.X[0] + arrows.U[0], arrows.Y[0] + arrows.V[0]])
    assert seen.image[int(tips[1]), int(tips[0])].min() > 90  # it points into a bright shape
    stars = viz.draw_cross_stars(seen, corners=1).axes[0].collections
    assert [len(points.get_offsets()) for points in stars] == [9, 1]
    viz.draw_heatmaps(seen).savefig(tmp_path / "heat.png")
    assert seen.heatmaps["tl"].max() > 0.3
