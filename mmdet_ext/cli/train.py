"""`mmdet-ext init` and `mmdet-ext train`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from rich.progress import Progress

import mmdet_ext
from mmdet_ext.apis.plan import MODELS, SIZES, Options
from mmdet_ext.cli.check import check_config, check_data, conclude
from mmdet_ext.cli.console import console
from mmdet_ext.new_names import new_folder, unused_name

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
    config_file = _check_and_write_config(data, Options(**choices))
    console.print(f"Next: mmdet-ext train {shlex.quote(str(config_file))}")


@click.command()
@click.argument("data", type=click.Path(exists=True))
@config_options
@click.option(
    "--from",
    "from_run",
    metavar="RUN",
    type=click.Path(exists=True, file_okay=False),
    help="Start from the best weights of this run.",
)
@click.option("--resume", is_flag=True, help="DATA is the folder of a run that stopped: go on.")
def train(data: str, from_run: str | None, resume: bool, **choices: Any) -> None:
    """Check DATA, write a config and train it, in a new folder under runs/.

    DATA may also be a config, such as one that init wrote.
    """
    options = Options(**choices)
    is_config = data.endswith(".py")
    if (resume or is_config) and options != Options():
        raise click.UsageError("A config or a run has its settings already; edit the config.")
    if resume and from_run:
        raise click.UsageError("--resume goes on from the run's own weights. Leave out --from.")

    if resume:
        mmdet_ext.register()
        from mmdet_ext.engine.run_files import run_config

        _train_and_report(run_config(data), Path(data), resume=True, weights=None)
        return
    weights = _best_weights(from_run) if from_run else None
    if is_config:
        conclude(check_config(data, images=True))
    config_file = Path(data) if is_config else _check_and_write_config(data, options)
    run = new_folder("runs", config_file.stem)
    _train_and_report(config_file, run, resume=False, weights=weights)


def _best_weights(run: str) -> Path:
    mmdet_ext.register()
    from mmdet_ext.engine.run_files import run_checkpoint

    return run_checkpoint(run)


def _check_and_write_config(data: str, options: Options) -> Path:
    source, problems = check_data(data, True, options.masks, options.seed)
    conclude(problems)
    mmdet_ext.register()
    from mmdet_ext.apis.init import config_stem, plan_run, write_config

    plan = plan_run(data, source, options)
    stem = config_stem(data, plan, options.masks)
    name = unused_name(stem, (".", ".py"), (".", "_base.py"), ("runs", ""))
    config_file = write_config(Path(f"{name}.py"), data, source, options, plan)
    console.print(
        f"Wrote {config_file}: {plan.model} on {plan.backbone}, images at {plan.image_size} "
        f"pixels, {plan.epochs} epochs of {plan.epoch_size:,} crops of {plan.crop_size} pixels."
    )
    return config_file


def _train_and_report(config_file: Path, run: Path, resume: bool, weights: Path | None) -> None:
    from mmdet_ext.apis.train import train
    from mmdet_ext.cli.progress import ProgressHook
    from mmdet_ext.cli.report import report

    resume_command = shlex.join(["mmdet-ext", "train", "--resume", str(run)])
    console.print(f"Training in {run}. If it stops: {resume_command}")
    with Progress(console=console, transient=True) as progress:
        runner = train(config_file, run, resume, weights, hooks=[ProgressHook(progress)])
    report(run, runner.val_dataloader.dataset)
