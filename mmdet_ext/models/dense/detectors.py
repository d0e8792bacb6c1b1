"""RetinaNet, FCOS and ATSS with fast layers in the backbone, the neck and the head."""

from mmdet.models import detectors as stock
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import ConfigType, OptConfigType, OptMultiConfig
from torch import Tensor

from mmdet_ext.models.channels_last import as_channels_last
from mmdet_ext.models.fast_layers import set_fast_layers
from mmdet_ext.ops.conv import runs_eagerly_on_cpu
from mmdet_ext.registry import replaces_stock


class FastSingleStageDetector(stock.SingleStageDetector):
    """Gives stock's results. ``extract_feat`` and the tensor mode also keep stock's memory layout.

    The arguments up to ``init_cfg`` are stock's.

    Args:
        backbone: The backbone's config.
        neck: The neck's config, or None.
        bbox_head: The head's config.
        train_cfg: Becomes the head's ``train_cfg``.
        test_cfg: Becomes the head's ``test_cfg``.
        data_preprocessor: The config of what normalizes and pads a batch.
        init_cfg: How the weights start.
        fast_layers: On a CPU, use Winograd's convolution, folded norms and channels-last maps.
    """

    def __init__(
        self,
        backbone: ConfigType,
        neck: OptConfigType,
        bbox_head: ConfigType,
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        data_preprocessor: OptConfigType = None,
        init_cfg: OptMultiConfig = None,
        *,
        fast_layers: bool = True,
    ) -> None:
        super().__init__(
            backbone=backbone,
            neck=neck,
            bbox_head=bbox_head,
            train_cfg=train_cfg,
            test_cfg=test_cfg,
            data_preprocessor=data_preprocessor,
            init_cfg=init_cfg,
        )
        self.fast_layers = fast_layers
        set_fast_layers(self, fast_layers)

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict:
        """The head's losses for images (B, 3, H, W) and their ground truth."""
        return super().loss(self._in_fastest_layout(batch_inputs), batch_data_samples)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: SampleList, rescale: bool = True
    ) -> SampleList:
        """The samples of images (B, 3, H, W), with their ``pred_instances``."""
        return super().predict(self._in_fastest_layout(batch_inputs), batch_data_samples, rescale)

    def _in_fastest_layout(self, batch_inputs: Tensor) -> Tensor:
        if self.fast_layers and runs_eagerly_on_cpu(batch_inputs):
            return as_channels_last(batch_inputs, self)
        return batch_inputs


@replaces_stock(MODELS)
class RetinaNet(FastSingleStageDetector, stock.RetinaNet):
    """mmdet's ``RetinaNet``, with fast layers in the backbone, the neck and the head."""


@replaces_stock(MODELS)
class FCOS(FastSingleStageDetector, stock.FCOS):
    """mmdet's ``FCOS``, with fast layers in the backbone, the neck and the head."""


@replaces_stock(MODELS)
class ATSS(FastSingleStageDetector, stock.ATSS):
    """mmdet's ``ATSS``, with fast layers in the backbone, the neck and the head."""
