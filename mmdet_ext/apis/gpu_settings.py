"""What ``init`` adds to a config on a machine with a CUDA GPU."""

from typing import Any

import torch

FP16_ONLY = 7  # the compute capability of Volta and Turing, which are fast in fp16 but lack bf16


def gpu_settings() -> dict[str, Any]:
    """Changes to the config, by dotted keys; none without such a GPU.

    Later GPUs need no change of precision, since the config's wrapper trains in bfloat16 there.
    """
    if not torch.cuda.is_available():
        return {}
    # From pinned memory a batch is copied while the GPU works.
    settings: dict[str, Any] = {
        "train_dataloader.pin_memory": True,
        "model.data_preprocessor.non_blocking": True,
    }
    if torch.cuda.get_device_capability()[0] == FP16_ONLY:
        settings["optim_wrapper.type"] = "AmpOptimWrapper"
    return settings
