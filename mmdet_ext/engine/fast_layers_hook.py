"""A hook that gives any detector the fast layers that ours have by themselves."""

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_ext.models.fast_layers import set_fast_layers


@HOOKS.register_module(force=True)
class FastLayersHook(Hook):
    """On a CPU, runs the layers that we know by Winograd's convolution and with folded norms.

    The results stay the same, and layers of other types are left as they are.
    """

    priority = "VERY_HIGH"  # so that the copy that an EMA hook makes has them too

    def before_run(self, runner: Runner) -> None:
        set_fast_layers(runner.model)
