"""Opening a trained model, whichever way a user names it, and saving it as one file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmdet.apis import init_detector
from mmdet.evaluation import get_classes
from mmdet.registry import DATASETS, MODELS
from mmdet.utils import get_test_pipeline_cfg
from mmengine import Config, init_default_scope
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from torch import nn

from mmdet_ext.data.wrappers import inner_dataset
from mmdet_ext.engine import model_file
from mmdet_ext.engine.model_parts import without_fetching
from mmdet_ext.engine.run_files import open_run, run_checkpoint
from mmdet_ext.engine.run_record import MODEL_FILE, RunRecord
from mmdet_ext.engine.saved_checkpoints import is_whole
from mmdet_ext.errors import UserError
from mmdet_ext.models.channels_last import use_channels_last

DEFAULT_SCORE_THRESHOLD = 0.3  # of a model that has not been evaluated


class TrainedModel(NamedTuple):
    """A detector with its weights, and what is needed to use it.

    Sizes are the longer and then the shorter side, in pixels.

    Attributes:
        model: The mmdet detector, in eval mode.
        config: Its config. That of a model file names no data.
        weights_file: The checkpoint or the model file that was read.
        classes: The name of each label.
        test_pipeline: The configs of the transforms from an image file to the model's input.
        input_size: What the pipeline resizes an image to, or None if it keeps an image's size.
        train_image_size: The median size of the training images' files, or None if not recorded.
        score_threshold: The score from which on a detection counts, unless the user says otherwise.
    """

    model: nn.Module
    config: Config
    weights_file: str
    classes: list[str]
    test_pipeline: list[dict[str, Any]]
    input_size: tuple[int, int] | None
    train_image_size: tuple[int, int] | None
    score_threshold: float

    def save(self, path: Path, held_out: Sequence[str], trained_on: Sequence[str] = ()) -> None:
        """Write the model file. ``held_out`` and ``trained_on`` are fields of ``Description``."""
        description = model_file.Description(
            classes=self.classes,
            input_size=self.input_size,
            train_image_size=self.train_image_size,
            score_threshold=self.score_threshold,
            held_out=list(held_out),
            trained_on=list(trained_on),
            model=without_fetching(self.config.model),
            test_pipeline=without_fetching(self.test_pipeline),
        )
        model_file.write_model_file(path, description, self.model.state_dict())


def open_model(
    source: str | Path, checkpoint: str | Path | None = None, device: str | None = None
) -> TrainedModel:
    """Build a trained model. Nothing is downloaded, and its data is not needed.

    Args:
        source: A model file, a run's folder, a work folder of ``mim train``, or a config file.
        checkpoint: By default the folder's best checkpoint. A config file needs one.
        device: By default a GPU if there is one.
    """
    source = Path(source)
    device = device or get_device()
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    if checkpoint is None and (file := find_model_file(source)):
        return _open_model_file(file, device)
    if source.is_dir():
        record = open_run(source)
        checkpoint = checkpoint or run_checkpoint(source)
        return _open_config(source / record.config, checkpoint, device, record)
    if model_file.is_model_file(source):
        raise UserError(f"{source} has its own weights, so it takes no checkpoint.")
    if checkpoint is None:
        raise UserError(
            f"{source} alone is no trained model. Give a run's folder or its {MODEL_FILE}, or in "
            "Python a config with its checkpoint."
        )
    return _open_config(source, checkpoint, device, RunRecord(config=source.name))


def find_model_file(source: Path) -> Path | None:
    """The model file that ``source`` is, or that a folder has in place of a checkpoint."""
    if source.is_file():
        return source if model_file.is_model_file(source) else None
    file = source / MODEL_FILE
    has_checkpoint = any(map(is_whole, source.glob("*.pth")))
    return file if file.is_file() and not has_checkpoint else None


def model_file_config(description: model_file.Description) -> Config:
    """A config of what a model file describes, laid out as mmdet's inference expects."""
    test_dataloader = dict(dataset=dict(pipeline=description.test_pipeline))
    return Config(dict(model=description.model, test_dataloader=test_dataloader))


def _open_config(
    config_file: Path, checkpoint: str | Path, device: str, record: RunRecord
) -> TrainedModel:
    # Without a palette it would build the test data set for its colors.
    model = init_detector(config_file, str(checkpoint), palette="random", device=device)
    use_channels_last(model)
    loader = model.cfg.get("test_dataloader") or model.cfg.get("val_dataloader")
    if not loader:
        raise UserError(
            f"{config_file} has neither a test_dataloader nor a val_dataloader, whose pipeline "
            "says how an image is prepared."
        )
    model.cfg.test_dataloader = loader
    test_pipeline = get_test_pipeline_cfg(model.cfg)
    # mmdet gives COCO's names to a checkpoint that has none, as a list; its data sets hold a tuple.
    if model.dataset_meta["classes"] == get_classes("coco"):
        model.dataset_meta["classes"] = _config_classes(loader) or get_classes("coco")
    return TrainedModel(
        model=model,
        config=model.cfg,
        weights_file=str(checkpoint),
        classes=list(model.dataset_meta["classes"]),
        test_pipeline=test_pipeline,
        input_size=_input_size(test_pipeline),
        train_image_size=record.data.image_size if record.data else None,
        score_threshold=record.score_threshold or DEFAULT_SCORE_THRESHOLD,
    )


def _config_classes(loader: Any) -> list[str]:
    """The classes that a data loader's config states, or else those of its data set's type."""
    dataset = inner_dataset(loader)
    dataset_type = dataset.get("type")
    if isinstance(dataset_type, str):
        dataset_type = DATASETS.get(dataset_type)
    metainfo = getattr(dataset_type, "METAINFO", {}) | (dataset.get("metainfo") or {})
    return list(metainfo.get("classes") or ())


def _open_model_file(path: Path, device: str) -> TrainedModel:
    description = model_file.read_description(path)
    config = model_file_config(description)
    init_default_scope("mmdet")
    try:
        model = revert_sync_batchnorm(MODELS.build(config.model))
        model.load_state_dict(model_file.load_from_safetensors(str(path))["state_dict"])
    except (
        AssertionError,
        AttributeError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise model_file.ModelFileError(
            f"The model that {path} describes cannot be built with its weights: {error}"
        ) from None
    # As init_detector leaves a model, so that mmdet's inference_detector takes it too.
    model.cfg = config
    model.dataset_meta = dict(classes=description.classes, palette="random")
    model.to(device).eval()
    use_channels_last(model)
    return TrainedModel(
        model=model,
        config=config,
        weights_file=str(path),
        classes=description.classes,
        test_pipeline=get_test_pipeline_cfg(config),
        input_size=description.input_size,
        train_image_size=description.train_image_size,
        score_threshold=description.score_threshold,
    )


def _input_size(test_pipeline: list[dict[str, Any]]) -> tuple[int, int] | None:
    for transform in test_pipeline:
        scale = transform.get("scale")
        if isinstance(scale, int):
            return scale, scale
        if scale is not None:
            return max(scale), min(scale)
    return None
