"""When the corner head runs stock's code in place of its own.

The head's own path never calls the steps named here. Where a subclass or a patch replaces one,
stock's code runs, which does call it, and a log line says so. If the head has a setting that
stock's code would pass over, it is refused.
"""

from itertools import product
from typing import TYPE_CHECKING

import torch
from mmdet.models import CentripetalHead as StockHead

from mmdet_ext.models.corner.adaption import CrossStarAdaption
from mmdet_ext.models.corner.grouping import CentripetalGrouping
from mmdet_ext.models.corner.plain_layers import is_plain_branch
from mmdet_ext.models.corner.settings import DecodeConfig
from mmdet_ext.models.overrides import is_patched, log_stock_path, overridden_method

if TYPE_CHECKING:
    from mmdet_ext.models.corner.head import CentripetalHead

LAYER_STEPS = (
    "_make_layers",
    "_init_corner_kpt_layers",
    "_init_corner_emb_layers",
    "_init_centripetal_layers",
)
LOSS_STEPS = ("get_targets", "loss_by_feat_single")
DECODING_STEPS = ("_predict_by_feat_single", "_decode_heatmap", "_bboxes_nms")

STOCK_LAYER_SETTINGS = dict(feat_channels=256, pool_channels=128, norm_cfg=dict(type="BN"))
FIXED_IN_STOCK_DECODING = ("central_shares", "large_area", "centre_gap", "max_pairs", "box_voting")


def builds_layers(head: "CentripetalHead") -> bool:
    """Whether stock's code builds the layers."""
    cause = overridden_method(head, StockHead, LAYER_STEPS)
    if cause is None:
        return False
    for name, stock_value in STOCK_LAYER_SETTINGS.items():
        if getattr(head, name) != stock_value:
            raise _refusal(cause, f"{name}={getattr(head, name)}")
    _require_stock_variant(head, cause)
    log_stock_path(head, "its layers", cause)
    return True


def runs_layers(head: "CentripetalHead") -> bool:
    """Whether stock's ``forward_single`` runs the layers."""
    cause = _forward_cause(head)
    if cause is None:
        return False
    _require_stock_variant(head, cause)
    log_stock_path(head, "its forward pass", cause)
    return True


def computes_loss(head: "CentripetalHead") -> bool:
    """Whether stock's ``loss_by_feat`` computes the loss."""
    cause = _loss_cause(head)
    if cause is None:
        return False
    _require_stock_grouping(head, cause)
    if not hasattr(head, "tl_guiding_shift"):
        raise _refusal(cause, f"adaption={type(head.adaption).__name__}")
    if head.ignore_crowds:
        raise _refusal(cause, "ignore_crowds=True")
    log_stock_path(head, "its loss", cause)
    return True


def decodes(head: "CentripetalHead") -> bool:
    """Whether stock's ``predict_by_feat`` decodes the boxes."""
    check_decoding(head)
    return _decoding_cause(head) is not None


def check_decoding(head: "CentripetalHead") -> None:
    """If stock's code decodes the boxes, log that, or refuse a setting that it would pass over."""
    cause = _decoding_cause(head)
    if cause is None:
        return
    _require_stock_grouping(head, cause)
    cfg = DecodeConfig.from_test_cfg(head.test_cfg)
    if cfg.distance_threshold is None:
        raise _refusal(cause, "test_cfg.distance_threshold=None")
    for name in FIXED_IN_STOCK_DECODING:
        if getattr(cfg, name) != getattr(DecodeConfig, name):
            raise _refusal(cause, f"test_cfg.{name}={getattr(cfg, name)!r}")
    log_stock_path(head, "its decoding", cause)


def dense_loss_cause(head: "CentripetalHead", base: type) -> str | None:
    """What makes ``loss`` go through whole maps, as in stock. ``base`` is our head's class."""
    own_steps = ("forward", "forward_single", "loss_by_feat")
    return overridden_method(head, base, own_steps) or _forward_cause(head) or _loss_cause(head)


def dense_predict_cause(head: "CentripetalHead", base: type) -> str | None:
    """The same for ``predict``."""
    own_steps = ("forward", "forward_single", "predict_by_feat")
    return overridden_method(head, base, own_steps) or _forward_cause(head) or _decoding_cause(head)


def announce_dense_maps(head: "CentripetalHead", work: str, cause: str) -> None:
    """Log that ``work`` goes through stock's eight maps, or refuse a head that has more."""
    if head.grouping.uses_centers:
        raise _refusal(cause, f"grouping={type(head.grouping).__name__}")
    log_stock_path(head, work, cause)


def _forward_cause(head: "CentripetalHead") -> str | None:
    layer_checks = {"off": is_plain_branch, head.grouping.branch: is_plain_branch}
    layer_checks |= head.adaption.layer_checks
    for kind, name in product(head.keypoint_kinds, layer_checks):
        for layer in getattr(head, f"{kind}_{name}", ()):
            if not layer_checks[name](layer):
                return f"a changed {type(layer).__name__} in {type(head).__name__}.{kind}_{name}"
    return _patch_of_stock("forward_single")


def _loss_cause(head: "CentripetalHead") -> str | None:
    return overridden_method(head, StockHead, LOSS_STEPS) or _patch_of_stock("loss_by_feat")


def _decoding_cause(head: "CentripetalHead") -> str | None:
    cause = overridden_method(head, StockHead, DECODING_STEPS) or _patch_of_stock("predict_by_feat")
    if cause is None and torch.jit.is_tracing():  # it would freeze our pairs and our NMS
        return "tracing outside `mmdet-ext export`"
    return cause


def _patch_of_stock(name: str) -> str | None:
    """A patch on a method of stock's class that ours hides, as mmdeploy's rewriters make."""
    return f"a patch of mmdet's {name}" if is_patched(StockHead, name) else None


def _require_stock_grouping(head: "CentripetalHead", cause: str) -> None:
    if type(head.grouping) is not CentripetalGrouping:
        raise _refusal(cause, f"grouping={type(head.grouping).__name__}")


def _require_stock_variant(head: "CentripetalHead", cause: str) -> None:
    _require_stock_grouping(head, cause)
    if type(head.adaption) is not CrossStarAdaption:
        raise _refusal(cause, f"adaption={type(head.adaption).__name__}")


def _refusal(cause: str, setting: str) -> ValueError:
    return ValueError(
        f"Because of {cause}, this head needs mmdet's own code, which cannot follow {setting}. "
        "Give that setting the value that it has in mmdet's CentripetalNet."
    )
