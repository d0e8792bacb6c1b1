"""`mmdet-ext init` and `mmdet-ext train`."""

import shlex
from collections.abc import Callable
from typing import Any

import click

import mmdet_ext
from mmdet_ext.apis.plan import MODELS, SIZES, Options
from mmdet_ext.cli.console import console

# One for each field of Options.
CONFIG_OPTIONS = (
    click.option(
        "--model",
        type=click.Choice(MODELS, case_sensitive=False),
        help="The detector. By default atss, or centripetalnet with --masks.",
    ),
    click.option("--masks", is_flag=True, help="Learn instance masks too, with centripetalnet."),
    click.option(
        "--size",
        type=click.Choice(list(SIZES), case_sensitive=False),
        help="The size of the model. By default n on a CPU and s on a GPU; m needs a GPU.",
    ),
    click.option("--backbone", metavar="NAME", help="Use this timm model as the backbone."),
    click.option(
        "--image-size",
        type=click.IntRange(64),
        help="Resize an image's longer side to this. By default it follows from the objects.",
    ),
    click.option(
        "--batch-size",
        type=click.IntRange(1),
        help="Train on this many crops at once. By default 8 on a CPU and 16 on a GPU.",
    ),
    click.option(
        "--epochs",
        type=click.IntRange(1),
        help="Train for this many epochs. By default it follows from the images and classes.",
    ),
    click.option(
        "--minutes",
        type=click.FloatRange(0, min_open=True),
        help="Train for as many epochs as fit in this time on this machine.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0, 2**32 - 1),
        default=0,
        help="Seed the training, and the split if the data has no val.",
    ),
)


def config_options(command: Callable) -> Callable:
    """Give a command the options from which a config is written."""
    for option in reversed(CONFIG_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("data", type=click.Path(exists=True))
@config_options
def init(data: str, **choices: Any) -> None:
    """Check DATA, and write a config for it in the current folder."""
    options = Options(**choices)
    mmdet_ext.register()
    from mmdet_ext.apis.init import init_config
    from mmdet_ext.cli.report import ConsoleReporter

    config_file = init_config(data, options, start=None, reporter=ConsoleReporter())
    console.print(f"Next: mmdet-ext train {shlex.quote(str(config_file))}")


@click.command()
@click.argument("target", metavar="DATA", type=click.Path(exists=True))
@config_options
@click.option(
    "--from",
    "from_",
    metavar="MODEL",
    type=click.Path(exists=True),
    help="Fine-tune this model file or run, for the same classes or others.",
)
@click.option(
    "--resume",
    is_flag=True,
    help="DATA is a run's folder: go on with it, until --epochs are trained in all.",
)
@click.option(
    "--data",
    "moved_data",
    type=click.Path(exists=True),
    help="With --resume: the run's data has moved here.",
)
@click.option(
    "--devices",
    type=click.IntRange(1),
    default=1,
    help="Train on this many GPUs or, without any, CPU processes. They share each batch.",
)
def train(
    target: str,
    from_: str | None,
    resume: bool,
    moved_data: str | None,
    devices: int,
    **choices: Any,
) -> None:
    """Check DATA, write a config, train it and evaluate it, in a new folder under runs/.

    DATA may also be a config, such as one that init wrote.
    """
    if moved_data and not resume:
        raise click.UsageError("--data goes with --resume.")
    mmdet_ext.register()
    from mmdet_ext.apis.train import train
    from mmdet_ext.cli.report import ConsoleReporter, print_result

    data = moved_data if resume else target
    run = target if resume else None
    print_result(
        train(data, from_=from_, resume=run, devices=devices, reporter=ConsoleReporter(), **choices)
    )
