"""`mmdet-ext init` and `mmdet-ext train`."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import mmdet_ext
from mmdet_ext.cli.check import check_config, check_data, conclude
from mmdet_ext.cli.console import console, new_folder
from mmdet_ext.cli.init import write_config


def config_options(command: Callable) -> Callable:
    models = click.Choice(["atss", "fcos", "retinanet", "centripetalnet"], case_sensitive=False)
    for option in (
        click.option(
            "--seed", type=click.IntRange(0), default=0, help="Of the split, if one is made."
        ),
        click.option(
            "--epochs", type=click.IntRange(1), help="By default, from the data and the device."
        ),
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


@click.command()
@click.argument("data", type=click.Path(exists=True))
@config_options
def init(data: str, **options: Any) -> None:
    """Check DATA, and write a config for it in the current folder."""
    config = checked_config(data, **options)
    console.print(f"Next: mmdet-ext train {shlex.quote(str(config))}")


@click.command()
@click.argument("data", type=click.Path(exists=True))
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
    from mmdet_ext.cli.report import train
    from mmdet_ext.engine.run_files import run_config

    if resume:
        train(run_config(data), Path(data), resume=True)
    else:
        train(config, new_folder("runs", config.stem), resume=False)
