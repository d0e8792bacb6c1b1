"""Classes in mmdet's registries. They unpack its containers and call ``mmdet_ext.functional``."""

from mmdet_ext.models.atss_assigner import ATSSAssigner
from mmdet_ext.models.channels_last import ChannelsLastHook

__all__ = ["ATSSAssigner", "ChannelsLastHook"]
