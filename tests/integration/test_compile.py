"""The dense heads under ``torch.compile``. The backends here take graphs, and no kernels."""

from types import SimpleNamespace

import pytest
import torch
from mmdet.models.utils import unpack_gt_instances
from mmengine.hooks import Hook
from torch._dynamo.decorators import mark_unbacked
from torch._dynamo.testing import CompileCounter
from torch._dynamo.utils import counters
from torch.testing import assert_close

from benchmarks.scenes import random_scene
from mmdet_ext.models.dense.compiled import compile_detector
from tests.dense import build, padded_batch
from tests.runs import short_run
from tests.support import assert_same_losses, total

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def forget_graphs():
    yield
    torch._dynamo.reset()


def batch_of(box_counts):
    return padded_batch([random_scene((160, 288), count, count, 3) for count in box_counts])


@pytest.mark.parametrize("recipe", ["atss", "fcos", "retina"])
@torch._dynamo.config.patch(error_on_recompile=True)
def test_the_loss_is_one_graph_for_any_number_of_boxes(recipe):
    head = build(recipe, num_classes=3)
    counter = CompileCounter()
    compiled = torch.compile(head.loss_by_feat, fullgraph=True, dynamic=True, backend=counter)
    for box_counts in [(7, 11), (30, 2), (1, 0), (0, 0)]:
        feats, samples = batch_of(box_counts)
        gt_instances, ignored, metas = unpack_gt_instances(samples)
        for gt in gt_instances:  # torch would make a graph of its own for the lengths 0 and 1
            mark_unbacked(gt.bboxes, 0)
            mark_unbacked(gt.labels, 0)
        outs = head(feats)
        losses = compiled(*outs, gt_instances, metas, ignored)
        expected = head.loss_by_feat(*outs, gt_instances, metas, ignored)
        assert_same_losses(losses, expected)
        maps = [level for levels in outs for level in levels]
        gradients = torch.autograd.grad(total(losses), maps)
        assert_close(gradients, torch.autograd.grad(total(expected), maps))
    assert counter.frame_count == 1


def test_compile_in_a_config_settles_on_a_few_graphs_and_keeps_the_losses(project):
    class Watch(Hook):
        def __init__(self):
            self.losses = []
            self.num_graphs = []

        def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
            self.losses.append(outputs["loss"].item())
            self.num_graphs.append(counters["stats"]["unique_graphs"])

    counters.clear()
    watches = []
    for name, options in dict(plain=False, compiled=dict(backend="eager")).items():
        without_val = dict(val_cfg=None, val_dataloader=None, val_evaluator=None)
        runner = short_run("atss", name, epochs=4, compile=options, **without_val)
        watches.append(Watch())
        runner.register_hook(watches[-1])
        runner.train()
    plain, compiled = watches
    assert compiled.losses == pytest.approx(plain.losses, rel=1e-3)
    assert plain.num_graphs[-1] == 0
    assert 4 <= compiled.num_graphs[1] == compiled.num_graphs[-1] <= 6


def test_a_compiled_detector_still_names_the_image_of_a_bad_label():
    head = build("atss", num_classes=3)
    detector = SimpleNamespace(backbone=None, bbox_head=head)
    compile_detector(detector, dict(backend="eager"))
    feats, samples = batch_of([2])
    samples[0].gt_instances.labels[0] = 3
    samples[0].set_metainfo(dict(img_path="cats.jpg"))
    with pytest.raises(ValueError, match=r"cats\.jpg has the box"):
        head.loss(feats, samples)
