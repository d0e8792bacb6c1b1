"""The dense heads in other people's code: subclasses, patches, hooks and deployment tools."""

import copy
import functools
import inspect
import pickle

import pytest
import torch
from mmdet.models import dense_heads as stock_heads
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.losses import GHMR
from mmdet.registry import MODELS
from mmengine import ConfigDict

from benchmarks.scenes import random_scene
from mmdet_ext.models import ATSSAssigner, ATSSHead, FCOSHead, RetinaHead
from tests.dense import assignment, build, padded_batch, settings_of, twins
from tests.support import assert_same_detections, assert_same_losses

HEADS = {"retina": RetinaHead, "fcos": FCOSHead, "atss": ATSSHead}
FIRST_BEST = dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.4, gt_max_assign_all=False)
every_head = pytest.mark.parametrize("recipe", HEADS)


@pytest.fixture
def batch():
    return padded_batch([random_scene((96, 128), 4, seed) for seed in (0, 1)])


@pytest.fixture
def log(monkeypatch):
    lines = []
    monkeypatch.setattr(
        "mmdet_ext.models.overrides.print_log", lambda line, **_: lines.append(line)
    )
    return lines


def spy_on(base, name, calls):
    def method(self, *args, **kwargs):
        calls.append(name)
        return getattr(base, name)(self, *args, **kwargs)

    return method


def steps_of_stock(recipe, run):
    """Every method of the stock head, but for its entry points, that ``run`` makes it call."""
    base = HEADS[recipe].stock_head
    names = {
        name
        for cls in base.__mro__[: base.__mro__.index(BaseDenseHead) + 1]
        for name, value in vars(cls).items()
        if inspect.isfunction(value) and not name.startswith("__")
    }
    calls = []
    spied = type("Spied", (base,), {name: spy_on(base, name, calls) for name in names})
    head = MODELS.build(ConfigDict(settings_of(recipe), type=spied))
    calls.clear()
    run(head)
    return set(calls)


@every_head
@pytest.mark.parametrize("entry", ["loss", "predict"])
def test_every_method_that_stock_calls_is_called_in_a_subclass(recipe, entry, batch):
    names = steps_of_stock(recipe, lambda head: getattr(head, entry)(*batch))
    assert len(names) >= 6
    for name in names:
        calls = []
        subclass = type("Mine", (HEADS[recipe],), {name: spy_on(HEADS[recipe], name, calls)})
        head = MODELS.build(ConfigDict(settings_of(recipe), type=subclass))
        getattr(head, entry)(*batch)
        assert calls, name


@every_head
@pytest.mark.parametrize("where", ["instance", "stock class"])
def test_a_patched_step_is_called(recipe, where, batch, monkeypatch, log):
    head = build(recipe)
    calls = []
    spy = spy_on(head.stock_head, "get_targets", calls)
    if where == "instance":
        head.get_targets = spy.__get__(head)
    else:
        original = head.stock_head.get_targets

        @functools.wraps(original)
        def patched(*args, **kwargs):
            calls.append("get_targets")
            return original(*args, **kwargs)

        monkeypatch.setattr(head.stock_head, "get_targets", patched)
    head.loss(*batch)
    assert calls == ["get_targets"]
    assert len(log) == 1 and "get_targets" in log[0]


@pytest.mark.parametrize("recipe", ["retina", "atss"])
def test_a_patched_assigner_is_called(recipe, batch):
    head = build(recipe)
    calls = []
    head.assigner.assign = spy_on(type(head.assigner), "assign", calls).__get__(head.assigner)
    head.loss(*batch)
    assert len(calls) == 2


def test_the_shared_steps_refuse_an_assigner_that_they_would_not_call(batch):
    head = build("atss")
    head.assigner = type("Mine", (ATSSAssigner,), {})(topk=9)
    with pytest.raises(ValueError, match="cannot run this Mine"):
        assignment(head, [random_scene((96, 128), 4)])


def test_distances_are_in_pixels_on_stocks_path_while_training(batch):
    post_process = spy_on(FCOSHead, "_bbox_post_process", [])
    subclass = type("Mine", (FCOSHead,), dict(_bbox_post_process=post_process))
    settings = settings_of("fcos-extras", test=dict(score_thr=0))
    head = MODELS.build(ConfigDict(settings, type=subclass))
    assert_same_detections(head.train().predict(*batch)[0], head.eval().predict(*batch)[0])


@pytest.mark.parametrize(
    "option",
    [dict(ignore_crowds=True), dict(reg_decoded_bbox=False, loss_bbox=dict(type="L1Loss"))],
)
def test_an_override_is_refused_with_an_option_that_it_would_lose(option):
    subclass = type("Mine", (ATSSHead,), dict(get_targets=spy_on(ATSSHead, "get_targets", [])))
    with pytest.raises(
        ValueError, match=rf"{next(iter(option))}.* cannot be combined with Mine\.get_targets"
    ):
        MODELS.build(ConfigDict(settings_of("atss", **option), type=subclass))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (dict(loss_bbox=dict(type="GHMR")), ["its loss", "GHMR"]),
        (dict(train=dict(assigner=FIRST_BEST)), ["MaxIoUAssigner(gt_max_assign_all=False)"]),
        (dict(loss_cls=dict(type="CrossEntropyLoss")), ["prediction", "CrossEntropyLoss"]),
        (dict(bbox_coder=dict(type="LegacyDeltaXYWHBBoxCoder")), ["loss and prediction", "Legacy"]),
    ],
)
def test_one_log_line_names_what_needs_stocks_path(changes, words, batch, log):
    head = build("retina", **changes)
    for _ in range(2):
        head.loss(*batch)
        head.predict(*batch)
    assert len(log) == 1 and all(word in log[0] for word in words)


@every_head
def test_the_fast_path_logs_nothing(recipe, batch, log):
    head = build(recipe)
    head.loss(*batch)
    head.predict(*batch)
    assert log == []


def test_components_that_change_after_the_head_is_built_are_followed(batch):
    scenes = [random_scene((192, 256), 9)]
    head = build("atss")
    by_topk = {
        topk: assignment(
            build("atss", train=dict(assigner=dict(type="ATSSAssigner", topk=topk))), scenes
        )[0]
        for topk in (3, 19)
    }
    assert not assignment(head, scenes)[0].equal(by_topk[3])
    head.assigner.topk = 3
    assert assignment(head, scenes)[0].equal(by_topk[3])
    head.assigner = ATSSAssigner(19)
    assert assignment(head, scenes)[0].equal(by_topk[19])

    ours, stock = twins("retina")
    ours.loss(*batch)
    ours.loss_bbox = GHMR()
    stock.loss_bbox = GHMR()
    assert_same_losses(ours.loss(*batch), stock.loss(*batch))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda head: pickle.loads(pickle.dumps(head))])
def test_a_copy_has_components_of_its_own(clone, batch):
    head = build("atss")
    losses = head.loss(*batch)
    twin = clone(head)
    head.assigner.topk = 1
    head.bbox_coder.stds = [1, 1, 1, 1]
    assert_same_losses(twin.loss(*batch), losses)


@every_head
def test_a_rewriter_of_predict_by_feat_takes_over(recipe, batch, monkeypatch):
    """mmdeploy's ``RewriterContext`` assigns to the method of ``BaseDenseHead``, as this does."""
    head = build(recipe)
    with monkeypatch.context() as patch:
        patch.setattr(BaseDenseHead, "predict_by_feat", lambda *args, **kwargs: "rewritten")
        assert head.predict(*batch) == "rewritten"
    assert len(head.predict(*batch)) == 2


@every_head
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_holds_for_other_inputs_as_stocks_does(recipe, batch):
    features, samples = batch
    other_features = [torch.randn_like(feature) for feature in features]
    found = []
    for head in twins(recipe, test=dict(score_thr=0, nms_pre=10)):
        head.eval().requires_grad_(False)

        def predict(*features, head=head):
            metas = [sample.metainfo for sample in samples]
            results = head.predict_by_feat(*head(features), batch_img_metas=metas, with_nms=False)
            return results[0].bboxes

        found.append(torch.jit.trace(predict, features, check_trace=False)(*other_features))
    assert len(found[1]) > 20
    torch.testing.assert_close(*found)


@every_head
def test_the_signatures_are_stocks(recipe):
    ours = HEADS[recipe]
    for method in ("loss_by_feat", "predict_by_feat"):
        mine, theirs = (inspect.signature(getattr(cls, method)) for cls in (ours, ours.stock_head))
        assert list(mine.parameters) == list(theirs.parameters)

    mine = inspect.signature(ours).parameters
    by_position = [name for name, p in mine.items() if p.kind == p.POSITIONAL_OR_KEYWORD]
    assert [*by_position, "kwargs"] == list(inspect.signature(ours.stock_head).parameters)
    assert set(inspect.signature(ours.stock_head.__base__).parameters) <= set(mine)


@pytest.mark.parametrize("name", ["RetinaHead", "FCOSHead", "ATSSHead"])
def test_the_defaults_are_stocks(name):
    def settings(value):
        """What a head or a component holds, without tensors' values and torch's own fields."""
        if isinstance(value, torch.Tensor):
            return value.shape
        if isinstance(value, list | tuple):
            return [settings(item) for item in value]
        if not hasattr(value, "__dict__") or inspect.isfunction(value):
            return value
        fields = vars(value) | getattr(value, "_modules", {}) | getattr(value, "_parameters", {})
        return {key: settings(item) for key, item in fields.items() if not key.startswith("_")}

    ours = settings(MODELS.get(name)(3, 32))
    stock = settings(getattr(stock_heads, name)(3, 32))
    assert {key: ours[key] for key in stock} == stock
