"""The tables. A row is a shipped COCO config, of which the head and its training are taken."""

import copy
from typing import Any, NamedTuple

from mmengine import Config

import mmdet_ext
from mmdet_ext.errors import UserError

# These describe the base's size and data, and not the method.
FROM_THE_BASE = (
    "num_classes",
    "in_channels",
    "feat_channels",
    "stacked_convs",
    "pool_channels",
    "num_feat_levels",
)


class Row(NamedTuple):
    title: str
    config: str  # its path under configs/
    paper: str = ""  # the published COCO AP, if one is cited
    changes: dict[str, Any] = {}  # to that config's model, by dotted key  # noqa: RUF012


def _retina(title: str, name: str, paper: str) -> Row:
    return Row(title, f"retinanet/retinanet_r50_a1{name}_coco.py", paper)


def _corner(title: str, name: str, paper: str = "") -> Row:
    return Row(title, f"centripetalnet/centripetalnet_hourglass52{name}_coco.py", paper)


ATSS = "atss/atss_r50_fpn_1x_coco.py"
TABLES = {
    "selection": [
        _retina("IoU, box", "_5scalar", "37.0"),
        _retina("IoU, point", "_iou-point", "36.9"),
        _retina("Spatial and scale, box", "_spatial-box", "37.8"),
        _retina("Spatial and scale, point", "_spatial-point", "37.8"),
        Row("ATSS", ATSS, "39.3"),
    ],
    "ladder": [
        _retina("RetinaNet, one anchor", "", "32.5"),
        _retina("+ GroupNorm", "_1gn", "33.4"),
        _retina("+ GIoU", "_2giou", "34.9"),
        _retina("+ in GT box", "_3inbox", "35.3"),
        _retina("+ centerness", "_4centerness", "36.8"),
        _retina("+ scalar", "_5scalar", "37.0"),
    ],
    "topk": [
        Row("k = 3", ATSS, "38.0", {"train_cfg.assigner.topk": 3}),
        Row("k = 9", ATSS, "39.3"),
        Row("k = 19", ATSS, "38.9", {"train_cfg.assigner.topk": 19}),
    ],
    "anchors": [
        Row("One anchor", ATSS, "39.3"),
        Row("Nine anchors", "atss/atss_r50_a9_coco.py", "39.2"),
    ],
    "grouping": [
        _corner("Centripetal shift", "_adapt-none", "40.7"),
        _corner("Centre regression", "_group-centre-regression"),
        _corner("Centre prediction", "_group-centre-prediction", "39.9"),
        _corner("Embedding, 2-D", "_group-embedding2d", "37.5"),
        _corner("Embedding, 1-D", "_group-embedding1d"),
        _corner("Embedding and centre check", "_group-triplet"),
    ],
    "adaption": [
        _corner("None", "_adapt-none"),
        _corner("Deformable", "_adapt-deformable"),
        _corner("RoI convolution", "_adapt-roi"),
        _corner("Cross-star", ""),
    ],
    "masks": [
        _corner("Without the mask head", "")._replace(changes={"mask_head": None}),
        _corner("With it", ""),
    ],
}


def _is_centripetalnet(model_cfg: Any) -> bool:
    return "Centripetal" in model_cfg.bbox_head.type


def variant(base: Config, row: Row, seed: int) -> Config:
    """The base's data, backbone, widths and schedule, with the row's method."""
    row_model = Config.fromfile(mmdet_ext.config_path(row.config)).model
    if _is_centripetalnet(row_model) != _is_centripetalnet(base.model):
        raise UserError(f"This table is about {row_model.bbox_head.type}; {base.filename} is not.")
    if "mask_head" in row.changes and not base.model.get("mask_head"):
        raise UserError(f"This table needs a config with a mask head; {base.filename} has none.")

    config = Config(copy.deepcopy(base.to_dict()))
    sizes = {key: value for key, value in base.model.bbox_head.items() if key in FROM_THE_BASE}
    config.model.bbox_head = {**row_model.bbox_head, **sizes}
    if not _is_centripetalnet(row_model):  # the row's head reads all of its own levels
        config.model.neck.num_outs = row_model.neck.num_outs
    config.model.train_cfg = row_model.get("train_cfg") or base.model.get("train_cfg")
    config.merge_from_dict({f"model.{key}": value for key, value in row.changes.items()})
    config.merge_from_dict({"randomness.seed": seed})
    metric = ["bbox", "segm"] if config.model.get("mask_head") else "bbox"
    config.val_evaluator = [dict(base.val_evaluator, metric=metric), dict(type="FoundAndFalse")]
    return config
