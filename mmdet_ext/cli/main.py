"""The `mmdet-ext` command. Modules that need torch are imported by the commands that use them."""

import shlex
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import mmdet_ext
from mmdet_ext.cli.check import check_config, check_data, conclude
from mmdet_ext.cli.console import console, new_folder
from mmdet_ext.cli.doctor import doctor
from mmdet_ext.cli.init import write_config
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


def config_options(command: Callable) -> Callable:
    models = click.Choice(["atss", "fcos", "retinanet", "centripetalnet"], case_sensitive=False)
    for option in (
        click.option(
            "--seed", type=click.IntRange(0), default=0, help="Of the split, if one is made."
        ),
        click.option("--epochs", type=POSITIVE, help="By default, from the data and the device."),
        click.option("--masks", is_flag=True, help="Learn instance masks too (centripetalnet)."),
        click.option("--model", type=models, help="Default: atss, or centripetalnet with --masks."),
    ):
        command = option(command)
    return command


def checked_config(
    data: str, model: str | None, masks: bool, epochs: int | None, seed: int
) -> Path:
    model = model or ("centripetalnet" if masks else "atss")
    if masks and model != "centripetalnet":
        raise click.UsageError(f"{model} has no mask head. Use --model centripetalnet.")
    source, problems = check_data(data, True, masks, seed)
    conclude(problems)
    mmdet_ext.register()
    import torch

    config = write_config(data, source, model, masks, seed, epochs, torch.cuda.is_available())
    console.print(f"Wrote {config}")
    return config


@main.command()
@click.argument("data", type=EXISTING)
@click.option("--images/--no-images", default=True, help="Decode every image too (default).")
@click.option("--masks", is_flag=True, help="Require a mask of every object.")
@click.option("--all", "everything", is_flag=True, help="List every case, not the first ten.")
def check(data: str, images: bool, masks: bool, everything: bool) -> None:
    """Report the classes, sizes and problems of DATA: a folder, a COCO file or a config."""
    problems = (
        check_config(data, images) if data.endswith(".py") else check_data(data, images, masks)[1]
    )
    conclude(problems, everything)


@main.command()
@click.argument("data", type=EXISTING)
@config_options
def init(data: str, **options: Any) -> None:
    """Check DATA, and write a config for it in the current folder."""
    config = checked_config(data, **options)
    console.print(f"Next: mmdet-ext train {shlex.quote(str(config))}")


@main.command()
@click.argument("data", type=EXISTING)
@config_options
@click.option("--resume", is_flag=True, help="DATA is a run's folder: go on with it.")
def train(data: str, resume: bool, **options: Any) -> None:
    """Check DATA, write a config and train it, in a new folder under runs/.

    DATA may also be a config that init wrote.
    """
    if (resume or data.endswith(".py")) and any(options.values()):
        raise click.UsageError("A config or a run has its settings already; edit the config.")
    if data.endswith(".py"):
        conclude(check_config(data, images=True))
    config = Path(data) if resume or data.endswith(".py") else checked_config(data, **options)
    mmdet_ext.register()
    from mmdet_ext.cli.train import train
    from mmdet_ext.predict import run_config

    if resume:
        train(run_config(data), Path(data), resume=True)
    else:
        train(config, new_folder("runs", config.stem), resume=False)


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
