"""What the reference covers, and in which order."""

from pathlib import Path
from pkgutil import resolve_name

from mmdet_ext.cli.main import main as mmdet_ext_command
from mmdet_ext.stack import INSTALLER
from tools import install_mmcv
from tools.reference.classes import class_section, registered_classes
from tools.reference.commands import argparse_section, click_section
from tools.reference.functions import function_section, result_section
from tools.reference.markdown import table

PAGE = Path(__file__).parents[2] / "docs/reference.md"

# What the manual has users call, by the name that it shows.
FUNCTIONS = (
    "mmdet_ext.train",
    "mmdet_ext.evaluate",
    "mmdet_ext.Detector",
    "mmdet_ext.Detector.predict",
    "mmdet_ext.Detector.predict_video",
    "mmdet_ext.Detector.__call__",
    "mmdet_ext.config_path",
    "mmdet_ext.use_in",
    "mmdet_ext.viz.draw_detections",
    "mmdet_ext.viz.inspect_corners",
    "mmdet_ext.viz.draw_heatmaps",
    "mmdet_ext.viz.draw_cross_stars",
    "mmdet_ext.viz.draw_shifts",
    "mmdet_ext.models.fast_layers.set_fast_layers",
    "mmdet_ext.models.channels_last.allow_channels_last",
    "mmdet_ext.models.dense.losses.positives_loss",
    "mmdet_ext.models.dense.losses.sampler_avg_factor",
    "mmdet_ext.functional.dense.maps.flatten_level",
)
RESULTS = (
    "mmdet_ext.apis.run.TrainResult",
    "mmdet_ext.evaluation.report.Evaluation",
    "mmdet_ext.errors.UserError",
)

INTRODUCTION = """\
This page lists the commands, the Python functions, and every class that a config can name with
`type`. "Stock" is mmdet or mmengine without the plugin. `make docs` writes the page from the
docstrings, the signatures and the argument parsers, so make any change there."""


def reference_page() -> str:
    """The whole page, as Markdown."""
    parts = {
        "Commands": _command_sections(),
        "Python functions": {
            name: function_section(name, resolve_name(name)) for name in FUNCTIONS
        },
        "Results and errors": {name: result_section(name, resolve_name(name)) for name in RESULTS},
    }
    for registry, classes in registered_classes().items():
        sections = {name: class_section(name, cls) for name, cls in classes.items()}
        parts[f"Classes in `{registry}`"] = sections

    contents = [(title, ", ".join(map(_link, sections))) for title, sections in parts.items()]
    blocks = ["# Reference", INTRODUCTION, *table(["Part", "Entries"], contents)]
    for title, sections in parts.items():
        blocks.append(f"## {title}")
        for section in sections.values():
            blocks += section
    return "\n\n".join(blocks) + "\n"


def _command_sections() -> dict[str, list[str]]:
    sections = {}
    for subcommand, command in mmdet_ext_command.commands.items():
        name = f"mmdet-ext {subcommand}"
        sections[name] = click_section(name, command)
    sections[INSTALLER] = argparse_section(INSTALLER, install_mmcv.main)
    return sections


def _link(heading: str) -> str:
    anchor = heading.lower().replace(".", "").replace(" ", "-")
    return f"[`{heading.rpartition('.')[2]}`](#{anchor})"
