"""The `mmdet-ext` command. Modules that need torch are imported by the commands that use them."""

import sys
import warnings
from typing import Any

import click

import mmdet_ext
from mmdet_ext.cli.check import check
from mmdet_ext.cli.doctor import doctor
from mmdet_ext.cli.train import init, train
from mmdet_ext.errors import UserError

EXISTING = click.Path(exists=True)
POSITIVE = click.IntRange(1)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        warnings.filterwarnings("ignore", module=r"(mmdet|mmengine|mmcv|torch|importlib)(\.|$)")
        try:
            return super().invoke(ctx)
        except (UserError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands)
@click.version_option(mmdet_ext.__version__)
def main() -> None:
    """From a folder of COCO, Pascal VOC or YOLO data to a trained detector."""


main.add_command(check)
main.add_command(init)
main.add_command(train)


@main.command()
@click.argument("run", type=click.Path(exists=True, file_okay=False))
@click.argument("images", nargs=-1, required=True)
@click.option("--score", type=click.FloatRange(0, 1), default=0.3, help="The least that is drawn.")
@click.option("--batch-size", type=POSITIVE, default=4)
@click.option("--pictures/--no-pictures", default=True)
def predict(**arguments: Any) -> None:
    """Run the best checkpoint of RUN on files or folders, into a new folder under predictions/."""
    mmdet_ext.register()
    from mmdet_ext.cli.predict import predict

    predict(**arguments)


@main.command()
@click.argument("target", metavar="CONFIG", type=EXISTING)
@click.option("--checkpoint", type=EXISTING, help="Of a CentripetalNet, if CONFIG is no run.")
@click.option("--pictures", type=click.IntRange(0), default=2, help="How many images to draw.")
def explain(**arguments: Any) -> None:
    """Show which priors each box gets, or what a CentripetalNet sees. CONFIG may be a run."""
    mmdet_ext.register()
    from mmdet_ext.cli.explain import explain

    explain(**arguments)


@main.command()
@click.argument("run", type=click.Path(exists=True, file_okay=False))
@click.argument("images", nargs=-1, type=EXISTING)
def export(**arguments: Any) -> None:
    """Write the best checkpoint of RUN as ONNX, checked on IMAGES or on 20 of its val images."""
    mmdet_ext.register()
    from mmdet_ext.cli.export import export

    export(**arguments)


@main.command()
@click.argument("config_file", metavar="CONFIG", type=click.Path(exists=True, dir_okay=False))
@click.argument("checkpoint", required=False, type=EXISTING)
@click.option("--batches", type=POSITIVE, default=2)
def compare(**arguments: Any) -> None:
    """Run a few batches through stock's classes and ours: the differences, time and memory."""
    mmdet_ext.register()
    from mmdet_ext.cli.compare import compare

    compare(**arguments)


@main.command()
@click.argument("table")
@click.argument("config_file", metavar="CONFIG", type=click.Path(exists=True, dir_okay=False))
@click.option("--seeds", type=POSITIVE, default=1, help="How many runs of each row.")
def experiment(**arguments: Any) -> None:
    """Train a table of the papers on CONFIG's data, into experiments/. Run it again to resume.

    TABLE is selection, ladder, topk or anchors for an ATSS config, and grouping, adaption or
    masks for a CentripetalNet one.
    """
    mmdet_ext.register()
    from mmdet_ext.cli.experiment import experiment

    experiment(**arguments)


@main.command("doctor")
def doctor_command() -> None:
    """Report versions, device and ops, with the command that mends each fault."""
    sys.exit(not doctor())
