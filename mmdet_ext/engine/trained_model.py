"""Opening a trained model, whichever way a user names it."""

from pathlib import Path
from typing import Any, NamedTuple

from mmdet.apis import init_detector
from mmdet.utils import get_test_pipeline_cfg
from mmengine import Config
from mmengine.device import get_device
from torch import nn

from mmdet_ext.engine.run_files import run_checkpoint, run_config
from mmdet_ext.models.channels_last import use_channels_last

DEFAULT_SCORE_THRESHOLD = 0.3  # of a model that has not been evaluated


class TrainedModel(NamedTuple):
    """A detector with its weights, and what is needed to use it.

    Sizes are the longer and then the shorter side, in pixels.

    Attributes:
        model: The mmdet detector, in eval mode.
        config: Its config. That of a model file names no data.
        classes: The name of each label.
        test_pipeline: The configs of the transforms from an image file to the model's input.
        input_size: What the pipeline resizes an image to, or None if it keeps an image's size.
        train_image_size: The median size of the training images' files, or None if not recorded.
        score_threshold: The score from which on a detection counts, unless the user says otherwise.
    """

    model: nn.Module
    config: Config
    classes: list[str]
    test_pipeline: list[dict[str, Any]]
    input_size: tuple[int, int] | None
    train_image_size: tuple[int, int] | None
    score_threshold: float


def open_model(
    source: str | Path, checkpoint: str | Path | None = None, device: str | None = None
) -> TrainedModel:
    """Build a trained model. Nothing is downloaded, and its data is not needed.

    Args:
        source: A run's folder, a work folder of ``mim train``, or a config file.
        checkpoint: By default the folder's best checkpoint. A config file needs one.
        device: By default a GPU if there is one.
    """
    model = init_detector(
        config=source if Path(source).is_file() else run_config(source),
        checkpoint=str(checkpoint or run_checkpoint(source)),
        palette="random",  # or else it builds the test data set for its colors
        device=device or get_device(),
    )
    use_channels_last(model)
    test_pipeline = get_test_pipeline_cfg(model.cfg)
    return TrainedModel(
        model=model,
        config=model.cfg,
        classes=list(model.dataset_meta["classes"]),
        test_pipeline=test_pipeline,
        input_size=_input_size(test_pipeline),
        train_image_size=None,
        score_threshold=DEFAULT_SCORE_THRESHOLD,
    )


def _input_size(test_pipeline: list[dict[str, Any]]) -> tuple[int, int] | None:
    for transform in test_pipeline:
        scale = transform.get("scale")
        if isinstance(scale, int):
            return scale, scale
        if scale is not None:
            return max(scale), min(scale)
    return None
