"""What is particular to a GPU: calls and waits, work on the host, and devices without fp64."""

import json
import re
import sys
from pathlib import Path

import pytest
import torch
import torchgen
from mmdet.models import SingleStageDetector
from mmdet.registry import MODELS
from mmdet.structures.mask import BitmapMasks
from mmengine import Config
from mmengine.structures import InstanceData
from torch.testing import assert_close

from benchmarks import counts
from benchmarks.scenes import anchors, random_scene
from mmdet_ext.engine.native_bfloat16 import has_native_bfloat16
from mmdet_ext.functional import masks
from mmdet_ext.functional.devices import HOST, move_together
from mmdet_ext.models import ATSSAssigner
from mmdet_ext.models.dense import core
from tests.commands import cli
from tests.dense import build, padded_batch
from tests.integration.test_cli_train import edit, quick_config
from tests.support import ROOT, assert_same_losses, sample, total

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("gpu")]

DENSE_HEADS = ["RetinaHead", "FCOSHead", "ATSSHead"]
SMALL_SHAPE = (128, 160)


def test_the_simulation_refuses_what_cuda_refuses(simulated_gpu):
    on_gpu = torch.ones(3).cuda()
    with pytest.raises(RuntimeError, match="one device"):
        on_gpu + torch.ones(3)
    with pytest.raises(RuntimeError, match="one device"):
        torch.ones(3)[on_gpu.long()]
    with pytest.raises(TypeError, match="numpy"):
        on_gpu.numpy()
    with torch.autocast("cuda"):
        assert (on_gpu[None] @ on_gpu[:, None]).dtype == torch.half
        assert on_gpu.half().exp().dtype == torch.float


def test_the_simulation_counts_calls_waits_and_uploads(simulated_gpu):
    def work():
        values = (torch.ones(3) * 2).cuda().view(3, 1)
        values[values > 0].sum().item()

    assert simulated_gpu.count(work) == (3, 2, 1, 2)


def test_tensors_of_any_type_and_layout_move_together():
    tensors = [torch.rand(3) > 0.5, torch.arange(6).view(2, 3).T, torch.rand(1, 2)[:, 0]]
    tensors += [torch.rand(0, 4), torch.tensor(1.5).half(), torch.rand(2, 1).expand(2, 3)]
    on_gpu = move_together(tensors, torch.device("cuda:0"))
    assert all(tensor.is_cuda for tensor in on_gpu)
    assert_close(move_together(on_gpu, HOST), tensors, rtol=0, atol=0)


@pytest.mark.parametrize("name", DENSE_HEADS)
def test_a_dense_heads_calls_and_waits_do_not_grow_with_the_batch(simulated_gpu, name):
    head, _ = counts.twin_heads(name)
    for training, max_calls, max_waits in [(True, 280, 1), (False, 150, 2)]:
        few, many = (
            counts.count_head(simulated_gpu, head, training, num_imgs, SMALL_SHAPE)
            for num_imgs in (2, 16)
        )
        assert few["calls"] == many["calls"] <= max_calls
        assert few["waits"] == many["waits"] <= max_waits


def test_the_corner_head_makes_fewer_calls_than_stocks_and_hardly_waits(simulated_gpu):
    heads = counts.twin_heads("CentripetalHead")
    for training, max_waits in [(True, 1), (False, 2)]:
        ours, stock = (counts.count_head(simulated_gpu, h, training, 2, (63, 63)) for h in heads)
        assert ours["calls"] < stock["calls"]
        assert ours["waits"] <= max_waits


def test_the_recorded_counts_are_todays(simulated_gpu):
    recorded = json.loads((ROOT / "benchmarks/results/counts.cpu.json").read_text("utf-8"))
    rows = {row.pop("Work"): row for row in recorded["rows"]}
    measures = dict(counts.gpu_rows(simulated_gpu))
    assert list(rows) == list(measures)
    title = "ATSSHead: loss, backward; batch 2"
    assert measures[title]() == rows[title]


def test_pasting_takes_more_calls_only_past_its_bound_on_memory(simulated_gpu, monkeypatch):
    bboxes = random_scene((60, 80), 50).boxes
    probs = torch.rand(50, 28, 28)
    expected = masks.paste_masks(probs, bboxes, (60, 80), 0.2)

    def calls(num_masks):
        def paste():
            on_gpu = masks.paste_masks(*inputs, (60, 80), 0.2)
            assert (on_gpu.cpu() != expected[:num_masks]).sum() <= 2  # rounding at the threshold

        inputs = probs[:num_masks].cuda(), bboxes[:num_masks].cuda()
        return simulated_gpu.count(paste).calls

    at_once = calls(50)
    assert calls(2) == at_once
    monkeypatch.setattr(masks, "PIXELS_AT_ONCE", 20 * 60 * 80)
    assert calls(20) == at_once < calls(50)


@pytest.mark.parametrize(
    "recipe", ["retina", "atss/_atss_r18.py", "fcos/_fcos_r18.py", "retinanet/_retinanet_r18.py"]
)
def test_a_batch_too_large_for_the_host_gets_the_same_targets_on_the_gpu(monkeypatch, recipe):
    head = build(recipe, num_classes=80).cuda()
    crowds = torch.tensor([[10.0, 10, 60, 70]])
    scenes = [random_scene((96, 160), 40)._replace(crowds=crowds), random_scene((128, 96), 3)]
    feats, samples = padded_batch(scenes)
    batch = [feat.cuda() for feat in feats], [one.cuda() for one in samples]
    on_host = head.loss(*batch)
    monkeypatch.setattr(core, "MAX_HOST_GTS", 0)
    assert_same_losses(head.loss(*batch), on_host)


def test_deterministic_roi_align_keeps_its_values_and_samples_no_whole_map(monkeypatch):
    feat = torch.randn(1, 2, 20, 30).cuda().requires_grad_()
    rois = [torch.tensor([[2.0, 3, 25, 18]]).cuda()]
    expected = masks.align_rois(feat, rois, 7)
    roi_align_module = sys.modules["torchvision.ops.roi_align"]
    monkeypatch.setattr(roi_align_module, "_roi_align", None)  # its form for that mode
    torch.use_deterministic_algorithms(True)
    try:
        aligned = masks.align_rois(feat, rois, 7)
        (gradient,) = torch.autograd.grad(aligned.sum(), feat)
    finally:
        torch.use_deterministic_algorithms(False)
    assert_close(aligned, expected)
    assert_close(gradient, torch.autograd.grad(expected.sum(), feat)[0])


@pytest.fixture
def like_mps(simulated_gpu, monkeypatch):
    monkeypatch.setattr(simulated_gpu, "has_fp64", False)
    simulated_gpu.operators.clear()
    return simulated_gpu


def missing_on_mps(operators):
    """Those of torch's operators that have neither a kernel for MPS nor one for all devices."""
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = {text.split("(")[0]: text for text in table.read_text("utf-8").split("\n- func: ")}

    def is_covered(name):
        entry = re.sub("#.*", "", entries[name])
        if re.search(r"\b(MPS|Composite\w+)\b[\w, ]*:", entry):
            return True
        delegate = re.search(r"structured_delegate: (\S+)", entry)
        return is_covered(delegate[1]) if delegate else "dispatch:" not in entry

    names = [op.name().removeprefix("aten::") for op in operators if op.namespace == "aten"]
    assert names
    return sorted(name for name in names if not is_covered(name))


def test_an_operator_that_mps_lacks_is_noticed():
    operators = [torch.ops.aten.add.Tensor, torch.ops.aten.cudnn_convolution.default]
    assert missing_on_mps(operators) == ["cudnn_convolution"]


@pytest.mark.parametrize("name", ["atss", "fcos", "retinanet", "centripetalnet"])
def test_the_demos_models_need_nothing_that_mps_lacks(like_mps, name):
    settings = Config.fromfile(ROOT / f"configs/{name}/{name}_demo.py").model
    settings.test_cfg.update(score_thr=0, central_shares=(3, 3))
    if name == "centripetalnet":
        widths = dict(in_channels=settings.bbox_head.in_channels, conv_out_channels=4)
        settings.mask_head = dict(widths, type="FCNMaskHead", class_agnostic=True)
    model = MODELS.build(settings).cuda()
    one = sample((64, 64), random_scene((64, 64), 3, classes=1).truth(), ignore=[1, 1, 9, 9])
    one.gt_instances.masks = BitmapMasks(torch.ones(3, 64, 64).byte().numpy(), 64, 64)
    batch = dict(inputs=[torch.randint(255, (3, 64, 64)).byte()] * 2, data_samples=[one] * 2)
    total(model(**model.data_preprocessor(batch, True), mode="loss")).backward()
    with torch.no_grad():
        assert len(model.eval().test_step(batch)[0].pred_instances)
    assert missing_on_mps(like_mps.operators) == []


def test_without_fp64_ties_are_decided_as_on_the_cpu(like_mps):
    levels = anchors((256, 320))
    pred = InstanceData(priors=torch.cat(levels))
    truth = random_scene((256, 320), 60).truth()
    truth.bboxes = (truth.bboxes / 4).round() * 4
    on_cpu, on_gpu = (
        ATSSAssigner(9).assign(pred.to(device), list(map(len, levels)), truth.to(device))
        for device in ("cpu", "cuda")
    )
    assert on_gpu.gt_inds.cpu().equal(on_cpu.gt_inds)
    assert missing_on_mps(like_mps.operators) == []


@pytest.mark.parametrize(
    ("options", "capability", "dtype"),
    [
        ([], (8, 0), torch.bfloat16),
        pytest.param([], (7, 5), torch.half, marks=pytest.mark.not_simulated),
        pytest.param(["--masks"], (8, 0), torch.bfloat16, marks=pytest.mark.not_simulated),
        (["--masks"], (7, 5), torch.half),
    ],
)
def test_train_evaluate_and_predict_with_what_init_chooses(
    project, monkeypatch, options, capability, dtype
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: capability)
    has_native_bfloat16.cache_clear()
    name = "shapes_centripetalnet_mask" if options else "shapes_atss"
    config = quick_config(f"{name}.py", *options)
    edit(config, "epoch_size=16", "epoch_size=4")
    edit(config, "max_epochs=2", "max_epochs=1")
    loader = Config.fromfile(config).train_dataloader
    assert loader.pin_memory
    assert loader.num_workers > 0

    seen = set()
    extract_feat = SingleStageDetector.extract_feat

    def noting(model, batch_inputs):
        feats = extract_feat(model, batch_inputs)
        is_channels_last = not next(model.backbone.parameters()).is_contiguous()
        seen.add((model.training, feats[0].device.type, feats[0].dtype, is_channels_last))
        return feats

    monkeypatch.setattr(SingleStageDetector, "extract_feat", noting)
    cli("train", config)
    assert (True, "cuda", dtype, True) in seen
    seen.clear()
    cli("evaluate", f"runs/{name}")
    cli("predict", f"runs/{name}", min(project.glob("shapes/images/val*")), "--score", 0)
    assert {device for _, device, _, _ in seen} == {"cuda"}
    assert list(project.glob("evaluations/*/evaluation.json"))
    assert list(project.glob("predictions/*/results.json"))
