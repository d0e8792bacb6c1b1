"""Choosing the graph for a model."""

from typing import Any

from mmdet_ext.apis.export.corner import CornerGraph
from mmdet_ext.apis.export.dense import DenseGraph
from mmdet_ext.apis.export.graph import ExportError, Graph
from mmdet_ext.models import CentripetalHead
from mmdet_ext.models.dense.core import DenseCore
from mmdet_ext.models.nms import require_hard_nms


def graph_of(model: Any) -> Graph:
    head = getattr(model, "bbox_head", None)
    if not isinstance(head, DenseCore | CentripetalHead):
        raise ExportError(
            f"Only mmdet_ext's RetinaNet, FCOS, ATSS and CentripetalNet heads can be exported, "
            f"not {type(head or model).__module__}.{type(head or model).__name__}."
        )
    head.require_whole_weights()
    graph = DenseGraph(model) if isinstance(head, DenseCore) else CornerGraph(model)
    if graph.box_voting:
        require_hard_nms(graph.nms)
    return graph.eval()
