"""``mmdet_ext.train``: from a folder of labeled images to a model file and its evaluation."""

from dataclasses import replace
from pathlib import Path

from mmdet_ext.apis.init import init_config
from mmdet_ext.apis.plan import Options
from mmdet_ext.apis.reporter import Reporter
from mmdet_ext.apis.resume import resume_run
from mmdet_ext.apis.run import TrainResult, start_run
from mmdet_ext.engine.processes import require_devices
from mmdet_ext.engine.trained_model import open_model
from mmdet_ext.errors import UserError


def train(
    data: str | Path | None = None,
    *,
    model: str | None = None,
    masks: bool = False,
    size: str | None = None,
    backbone: str | None = None,
    image_size: int | None = None,
    batch_size: int | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    from_: str | Path | None = None,
    resume: str | Path | None = None,
    devices: int = 1,
    reporter: Reporter | None = None,
) -> TrainResult:
    """Check the data, write a config, train it in a new folder under ``runs/``, and evaluate it.

    Whatever is left as None is chosen from the data and the device.

    Args:
        data: A COCO, Pascal VOC, YOLO or labelme folder, or a config, which then has the settings.
            With ``resume``, the place to which the run's data has moved, if it has.
        model: ``atss``, ``fcos``, ``retinanet`` or ``centripetalnet``.
        masks: Learn instance masks too.
        size: ``n``, ``s`` or ``m``.
        backbone: A timm model, in place of the size's own.
        image_size: The longer side of an image in the input, in pixels.
        batch_size: The crops in a step.
        epochs: The length of the run. With ``resume``, its new length in all.
        minutes: In place of ``epochs``: train as long as fits in this time, on this machine.
        seed: Of the training, and of the split that is made if the data has no val.
        from_: A model file or a run to fine-tune. Classes of the same name keep what they learned.
        resume: The folder of a run to go on with.
        devices: Train on this many GPUs or, without any, CPU processes. They share each batch.
            With several, call this under ``if __name__ == "__main__":``.
        reporter: Is told of the progress. By default, a few lines are printed.

    Returns:
        The run's folder, its model file, and its evaluation on val.
    """
    require_devices(devices)
    reporter = reporter or Reporter()
    options = Options(
        model=model,
        masks=masks,
        size=size,
        backbone=backbone,
        image_size=image_size,
        batch_size=batch_size,
        epochs=epochs,
        minutes=minutes,
        seed=seed,
    )
    if resume is not None:
        if from_ is not None or replace(options, epochs=None) != Options():
            raise UserError(
                "A run has its settings already, and --resume takes only --epochs and --data. "
                "Edit the config in its folder, or start a new run from it with --from."
            )
        return resume_run(Path(resume), epochs, data, reporter, devices)
    if data is None:
        raise UserError("Give the data to train on, or a run to resume.")

    is_config = Path(data).suffix == ".py"
    if is_config and options != Options():
        raise UserError(f"{data} has its settings already; edit the config.")
    start = None if from_ is None else open_model(from_, device="cpu")
    if is_config:
        reporter.check_config(str(data))
        return start_run(Path(data), start, reporter, devices)
    return start_run(init_config(data, options, start, reporter), start, reporter, devices)
