"""The `mmdet-ext` command. Modules that need torch are imported by the commands that use them."""

import sys
from typing import Any

import click

import mmdet_ext
from mmdet_ext.cli.check import check
from mmdet_ext.cli.console import hide_stack_warnings, with_progress
from mmdet_ext.cli.doctor import doctor
from mmdet_ext.cli.train import init, train
from mmdet_ext.errors import UserError

EXISTING = click.Path(exists=True)
CONFIG_FILE = click.Path(exists=True, dir_okay=False)
POSITIVE = click.IntRange(1)


class Commands(click.Group):
    """Prints a fault that the user can mend as a message, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        hide_stack_warnings()
        try:
            return super().invoke(ctx)
        except (UserError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings=dict(show_default=True))
@click.version_option(mmdet_ext.__version__)
def main() -> None:
    """Train a detector on a folder of COCO, VOC, YOLO or labelme data, and put it to use."""


main.add_command(check)
main.add_command(init)
main.add_command(train)


@main.command()
@click.argument("run", type=EXISTING)
@click.argument("data", required=False, type=EXISTING)
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    default="val",
    help="Evaluate on these images.",
)
def evaluate(run: str, data: str | None, split: str) -> None:
    """Measure a trained model, and show where it errs.

    RUN is a run's folder or a model file. DATA is a folder of labeled images, by default the
    run's own. The figures, precision-recall curves, a confusion matrix and the worst images go
    into a new folder under evaluations/.
    """
    mmdet_ext.register()
    from mmdet_ext.apis.evaluate import evaluate
    from mmdet_ext.cli.evaluate import print_evaluation

    print_evaluation(evaluate(run, data, split, track=with_progress))


@main.command()
@click.argument("run", type=EXISTING)
@click.argument("sources", nargs=-1, required=True)
@click.option(
    "--score",
    type=click.FloatRange(0, 1),
    show_default="the model's threshold",
    help="Draw and write only detections with at least this score.",
)
@click.option(
    "--format",
    "formats",
    type=click.Choice(["coco", "csv", "yolo"]),
    multiple=True,
    default=["coco"],
    help="Write the labels in this format. Repeat it for several.",
)
@click.option(
    "--tile",
    type=click.IntRange(0),
    metavar="PIXELS",
    show_default="where objects would vanish without",
    help="Predict larger images in tiles with this longer side. 0 means no tiles.",
)
@click.option("--batch-size", type=POSITIVE, default=4, help="Predict this many images at once.")
@click.option("--pictures/--no-pictures", default=True, help="Draw on each image and video.")
def predict(
    run: str,
    sources: tuple[str, ...],
    score: float | None,
    formats: tuple[str, ...],
    tile: int | None,
    batch_size: int,
    pictures: bool,
) -> None:
    """Detect objects in images and videos.

    RUN is a run's folder or a model file. SOURCES are images, videos or folders. The pictures,
    videos and labels go into a new folder under predictions/.
    """
    mmdet_ext.register()
    from mmdet_ext.apis.predict import PredictOptions
    from mmdet_ext.cli.predict import predict

    predict(run, sources, PredictOptions(score, tile, batch_size, pictures, formats))


@main.command()
@click.argument("target", metavar="CONFIG", type=EXISTING)
@click.option(
    "--checkpoint", type=EXISTING, help="Use these CentripetalNet weights. A run has its own."
)
@click.option("--data", type=EXISTING, help="Use this folder's images. A model file needs it.")
@click.option("--pictures", type=click.IntRange(0), default=2, help="Draw this many images.")
def explain(target: str, checkpoint: str | None, data: str | None, pictures: int) -> None:
    """Show how a model learns from your boxes.

    For ATSS, FCOS and RetinaNet, this shows which priors each box gets. For CentripetalNet, it
    draws the corners and shifts that the model predicts. CONFIG may also be a run's folder or
    a model file.
    """
    mmdet_ext.register()
    from mmdet_ext.cli.explain import explain

    explain(target=target, checkpoint=checkpoint, data=data, pictures=pictures)


@main.command()
@click.argument("run", type=EXISTING)
@click.argument("images", nargs=-1, type=EXISTING)
@click.option(
    "--score",
    type=click.FloatRange(0, 1),
    show_default="the model's threshold",
    help="The file gives only detections with at least this score.",
)
@click.option(
    "--resized-input",
    is_flag=True,
    help="Take float32 (3, H, W), resized by you. The threshold and soft-NMS stay outside.",
)
def export(run: str, images: tuple[str, ...], score: float | None, resized_input: bool) -> None:
    """Write a trained model as an ONNX file that takes a photo as it is.

    RUN is a run's folder or a model file. The ONNX file is written in the folder, or beside the
    file, only if it detects what torch does: in IMAGES, or else in 20 of the run's val images.
    """
    mmdet_ext.register()
    from mmdet_ext.cli.export import export

    export(run, images, score, resized_input)


@main.command()
@click.argument("config_file", metavar="CONFIG", type=CONFIG_FILE)
@click.argument("checkpoint", required=False, type=EXISTING)
@click.option("--batches", type=POSITIVE, default=2, help="Compare on this many batches.")
def compare(config_file: str, checkpoint: str | None, batches: int) -> None:
    """Run your config with and without the plugin.

    This prints the differences in losses, outputs and detections, and the time and memory of
    each. Both models get the weights of CHECKPOINT, or else those that training starts from.
    """
    mmdet_ext.register()
    from mmdet_ext.cli.compare import compare

    compare(config_file, checkpoint, batches)


@main.command()
@click.argument("table")
@click.argument("config_file", metavar="CONFIG", type=CONFIG_FILE)
@click.option("--seeds", type=POSITIVE, default=1, help="Train each row with this many seeds.")
def experiment(table: str, config_file: str, seeds: int) -> None:
    """Repeat a table of the papers on your data.

    Each row is trained on CONFIG's data and schedule, in a folder under experiments/. If the
    command is stopped, run it again to go on.

    TABLE is selection, ladder, topk or anchors for an ATSS config, and grouping, adaption or
    masks for a CentripetalNet one.
    """
    mmdet_ext.register()
    from mmdet_ext.cli.experiment import experiment

    experiment(table, config_file, seeds)


@main.command("doctor")
def doctor_command() -> None:
    """Check the installation, and say how to mend it.

    This prints the versions and the device, and tries the compiled operators on that device.
    """
    if not doctor():
        sys.exit(1)
