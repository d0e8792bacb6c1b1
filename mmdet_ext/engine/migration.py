"""Reading a folder without a record: a run of release 0.1.0, or a work folder of ``mim train``.

Nothing is written, and no config is run to find out which one is meant.
"""

import json
import re
from pathlib import Path

from mmengine import Config

from mmdet_ext.engine.history import History
from mmdet_ext.engine.run_record import RunRecord
from mmdet_ext.engine.saved_checkpoints import best_checkpoint, last_checkpoint, read_checkpoint
from mmdet_ext.engine.stored_config import variables
from mmdet_ext.errors import UserError

TIMESTAMP = r"\d{8}_\d{6}"  # names a folder of logs, and ends mmengine's name of an experiment


def infer_record(folder: Path) -> RunRecord:
    """The record that the folder would have."""
    last = last_checkpoint(folder)
    best = best_checkpoint(folder)
    return RunRecord(
        config=_find_config(folder, last or best).name,
        best=best.name if best else None,
        last=last.name if last else None,
    )


def is_saved_config(file: Path) -> bool:
    """Whether a runner saved this config in its folder, as against a person who wrote it."""
    names = _assigned_names(file)
    if "_base_" in names or not {"model", "work_dir"} <= names:
        return False
    folder = file.parent
    has_logs = any(re.fullmatch(TIMESTAMP, child.name) for child in folder.iterdir())
    return has_logs or last_checkpoint(folder) is not None


def restore_logging(config: Config) -> None:
    """Undo the silence that release 0.1.0 saved in a run's config along with its own settings."""
    visualizer = config.get("visualizer") or {}
    if "name" in visualizer and visualizer["name"] == config.get("work_dir"):
        visualizer["name"] = "visualizer"
        config.log_level = "INFO"


def history_from_logs(folder: Path) -> History:
    """What mmengine's local back end logged, if it was in use. A repeated step counts once."""
    losses = {}
    evaluations = {}
    for file in sorted(folder.glob("*/vis_data/scalars.json")):
        for line in file.read_text(encoding="utf-8").splitlines(keepends=True):
            if not line.endswith("\n"):  # the run was killed while it wrote this
                continue
            entry = json.loads(line)
            if "loss" in entry:
                losses[entry["step"]] = entry
            elif "coco/bbox_mAP" in entry:
                evaluations[entry["step"]] = entry
    return History(
        losses=[losses[step] for step in sorted(losses)],
        evaluations=[evaluations[epoch] for epoch in sorted(evaluations)],
    )


def sample_stems(folder: Path) -> set[str]:
    """The names of the val images that release 0.1.0 drew, which is all it tells of its split."""
    return {file.stem for file in folder.glob("samples/*.jpg")}


def _find_config(folder: Path, checkpoint: Path | None) -> Path:
    files = sorted(folder.glob("*.py"))
    configs = [file for file in files if {"model", "_base_"} & _assigned_names(file)]
    configs = list(filter(is_saved_config, configs)) or configs
    if not configs:
        raise UserError(f"{folder} is not the folder of a run: it has no run.json and no config.")
    if len(configs) == 1:
        return configs[0]
    meta = read_checkpoint(checkpoint).get("meta", {}) if checkpoint else {}
    trained_stem = re.sub(f"_{TIMESTAMP}$", "", meta.get("experiment_name", ""))
    for config in configs:
        if config.stem == trained_stem:
            return config
    if len({config.read_bytes() for config in configs}) == 1:
        return configs[0]
    raise UserError(
        f"{folder} has the configs {[config.name for config in configs]}, and no checkpoint says "
        "which one it was trained with. Move the others away."
    )


def _assigned_names(file: Path) -> set[str]:
    return set(variables(file.read_text(encoding="utf-8-sig", errors="replace")))
