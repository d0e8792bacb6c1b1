"""A backbone from timm, the library of pretrained image models."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmdet_ext.errors import UserError
from mmdet_ext.models.channels_last import allow_channels_last


class BackboneError(UserError, ValueError):
    """A timm model that does not exist, cannot serve as a backbone, or lacks its weights."""


@MODELS.register_module(force=True)
class TimmBackbone(BaseModule):
    """The feature maps of a timm model.

    Building it downloads nothing. The pretrained weights are fetched by ``init_weights``, which
    mmengine calls before training and not before prediction.

    Args:
        model_name: A name from ``timm.list_pretrained()``.
        out_strides: The strides of the maps to return.
        pretrained: Whether to start from timm's weights, or the path of a file that holds them.
        frozen_stride: The layers up to the map of this stride keep their weights and statistics.
        freeze_depthwise: Keep the weights of depthwise convolutions. They are few, and on a CPU
            their gradient is slow.
    """

    def __init__(
        self,
        model_name: str,
        out_strides: Sequence[int] = (8, 16, 32),
        pretrained: bool | str = True,
        frozen_stride: int = 0,
        freeze_depthwise: bool = False,
    ) -> None:
        super().__init__()
        self.model_name = model_name
        self.pretrained = pretrained
        self.body = _create_model(model_name)
        _declare_channels_last_layers()

        strides = self.body.feature_info.reduction()
        if not set(out_strides) <= set(strides):
            raise BackboneError(
                f"timm's {model_name} has maps at the strides {sorted(set(strides))}, but the "
                f"detector needs {list(out_strides)}. Choose a model with a pyramid of maps."
            )
        last_index = {stride: index for index, stride in enumerate(strides)}
        self.out_indices = [last_index[stride] for stride in out_strides]
        self.out_channels = [self.body.feature_info.channels()[i] for i in self.out_indices]

        _use_float32_where_bfloat16_is_slow(self.body)
        self._frozen_layers = self._layers_up_to(frozen_stride)
        for layer in self._frozen_layers:
            for param in layer.parameters(recurse=False):
                param.requires_grad_(False)
        if freeze_depthwise:
            for layer in filter(_is_depthwise, self.body.modules()):
                layer.requires_grad_(False)

    def init_weights(self) -> None:
        """Load the pretrained weights."""
        if not self.pretrained:
            return
        overlay = dict(file=self.pretrained) if isinstance(self.pretrained, str) else None
        # timm warns of the classifier's weights, which a backbone never has.
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
        try:
            source = _create_model(self.model_name, pretrained=True, overlay=overlay)
        except OSError as error:
            raise BackboneError(
                f"The weights of timm's {self.model_name} cannot be read: {error}\nWithout a "
                "network, set model.backbone.pretrained in the config to a copy of its "
                "model.safetensors."
            ) from None
        self.body.load_state_dict(source.state_dict())

    def normalization(self) -> tuple[list[float], list[float]]:
        """The mean and the standard deviation that the weights expect, in RGB from 0 to 255."""
        cfg = self.body.pretrained_cfg
        mean = [round(255 * value, 3) for value in cfg["mean"]]
        std = [round(255 * value, 3) for value in cfg["std"]]
        return mean, std

    @torch.no_grad()
    def require_any_input_size(self) -> None:
        """Refuse a model that takes only the size of image that it was trained on."""
        was_training = self.training
        try:
            self.eval()(torch.zeros(1, 3, 96, 160))
        except (AssertionError, RuntimeError) as error:
            raise BackboneError(
                f"timm's {self.model_name} does not take images of every size, as a detector's "
                f"backbone must: {error}"
            ) from None
        self.train(was_training)

    def forward(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        """Compute the maps.

        Args:
            batch_inputs: Normalized images (B, 3, H, W).

        Returns:
            A map (B, C, H / stride, W / stride) for each of ``out_strides``.
        """
        all_feats = self.body(batch_inputs)
        feats = [all_feats[index] for index in self.out_indices]
        if getattr(self.body, "output_fmt", None) == "NHWC":
            feats = [feat.permute(0, 3, 1, 2) for feat in feats]
        return tuple(feats)

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for layer in self._frozen_layers:
            layer.training = False
        return self

    def _layers_up_to(self, stride: int) -> list[nn.Module]:
        """The layers that compute the maps up to a stride. timm holds them in the order of use."""
        info = self.body.feature_info
        stages = zip(info.module_name(), info.reduction(), strict=True)
        names = [name for name, reduction in stages if reduction <= stride]
        if not names:
            return []
        layers: list[nn.Module] = []
        for name, layer in self.body.named_modules():
            # timm renames "stages.0" to "stages_0" in the models that it flattens.
            if name.replace(".", "_") == names[-1].replace(".", "_"):
                return layers + list(layer.modules())
            if not any(layer.children()):
                layers.append(layer)
        return []


class Float32Conv2d(nn.Conv2d):
    """A convolution that stays in float32 under a CPU's autocast."""

    def forward(self, feats: Tensor) -> Tensor:
        if not feats.is_cpu or feats.dtype == self.weight.dtype:
            return super().forward(feats)
        with torch.autocast("cpu", enabled=False):
            return super().forward(feats.float()).to(feats.dtype)


def _is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1


def _use_float32_where_bfloat16_is_slow(model: nn.Module) -> None:
    """oneDNN takes 20 times as long over a strided depthwise layer's gradient in bfloat16."""
    for layer in model.modules():
        if type(layer) is nn.Conv2d and _is_depthwise(layer) and layer.stride != (1, 1):
            layer.__class__ = Float32Conv2d  # which keeps its weights, and their names


def _create_model(name: str, pretrained: bool = False, overlay: dict | None = None) -> Any:
    try:
        import timm  # takes a second, and only this backbone needs it
    except ModuleNotFoundError:
        raise BackboneError("This model's backbone needs timm. Run: pip install timm") from None

    if not timm.is_model(name):
        raise BackboneError(f"timm has no model {name!r}. timm.list_pretrained() gives its names.")
    try:
        return timm.create_model(
            name, pretrained=pretrained, pretrained_cfg_overlay=overlay, features_only=True
        )
    except RuntimeError as error:  # an unknown tag, no weights, or no feature maps
        raise BackboneError(f"timm cannot make a backbone of {name!r}: {error}") from None


def _declare_channels_last_layers() -> None:
    """Declare the layers of the sizes' backbones, which the tests run in both layouts."""
    from timm.layers import BatchNormAct2d, ConvNormAct
    from timm.models import _efficientnet_blocks, _features, efficientnet, mobilenetv3, resnet

    for layer_type in (
        BatchNormAct2d,
        ConvNormAct,
        _efficientnet_blocks.ConvBnAct,
        _efficientnet_blocks.DepthwiseSeparableConv,
        _efficientnet_blocks.InvertedResidual,
        _efficientnet_blocks.SqueezeExcite,
        _efficientnet_blocks.UniversalInvertedResidual,
        _features.FeatureListNet,
        efficientnet.EfficientNetFeatures,
        mobilenetv3.MobileNetV3Features,
        resnet.BasicBlock,
        resnet.Bottleneck,
    ):
        allow_channels_last(layer_type)
