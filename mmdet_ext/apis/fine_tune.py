"""The options and the model of a config that fine-tunes a trained model on new data."""

from dataclasses import replace
from typing import Any

from mmdet_ext.apis.plan import Options, Plan
from mmdet_ext.data import checks
from mmdet_ext.data.source import Source
from mmdet_ext.engine.fine_tune_hook import with_num_classes
from mmdet_ext.engine.model_parts import without_fetching
from mmdet_ext.engine.trained_model import TrainedModel
from mmdet_ext.errors import UserError
from mmdet_ext.models import CentripetalHead, FCOSHead, RetinaHead

FAMILY_OF_HEAD = {CentripetalHead: "centripetalnet", FCOSHead: "fcos", RetinaHead: "retinanet"}


def options_for(start: TrainedModel, options: Options, source: Source) -> Options:
    """The user's options, with the model's family, and with masks if it and the data have them."""
    if options.model or options.size or options.backbone:
        raise UserError("--from gives the model. Leave out --model, --size and --backbone.")
    has_mask_head = bool(start.config.model.get("mask_head"))
    if options.masks and not has_mask_head:
        raise UserError(f"{start.weights_file} has no mask head. Leave out --masks or --from.")
    has_masks = not any(map(checks.missing_masks, source.splits.values()))
    head = getattr(start.model, "bbox_head", None)
    families = (family for type_, family in FAMILY_OF_HEAD.items() if isinstance(head, type_))
    return replace(options, model=next(families, "atss"), masks=has_mask_head and has_masks)


def model_for(start: TrainedModel, num_classes: int, masks: bool, plan: Plan) -> dict[str, Any]:
    """The trained model's config, for other classes and with room for the data's most objects."""
    model = with_num_classes(without_fetching(start.config.model), num_classes)
    if not masks:
        model.pop("mask_head", None)
    model["test_cfg"] = (model.get("test_cfg") or {}) | plan.limits
    return model
