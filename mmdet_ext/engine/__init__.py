"""What a long run needs of mmengine's runner: whole checkpoints, a stop on NaN, CPU processes."""

from mmdet_ext.engine.channels_last_hook import ChannelsLastHook
from mmdet_ext.engine.checkpoint_hook import CheckpointHook
from mmdet_ext.engine.fast_layers_hook import FastLayersHook
from mmdet_ext.engine.fine_tune_hook import FineTuneHook
from mmdet_ext.engine.muon import MuonAdamW
from mmdet_ext.engine.native_bfloat16 import NativeBfloat16OptimWrapper
from mmdet_ext.engine.plain_finish_hook import PlainFinishHook
from mmdet_ext.engine.precision import Bfloat16OptimWrapper, FiniteLossHook
from mmdet_ext.engine.pretrained_hook import FilledBackboneHook
from mmdet_ext.engine.runner import AnyDeviceRunner

__all__ = [
    "AnyDeviceRunner",
    "Bfloat16OptimWrapper",
    "ChannelsLastHook",
    "CheckpointHook",
    "FastLayersHook",
    "FilledBackboneHook",
    "FineTuneHook",
    "FiniteLossHook",
    "MuonAdamW",
    "NativeBfloat16OptimWrapper",
    "PlainFinishHook",
]
