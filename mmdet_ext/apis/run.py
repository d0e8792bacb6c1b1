"""Training a config in a run's folder, and closing the run with its evaluation and model file."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mmengine import Config
from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.hooks import Hook
from mmengine.utils import import_modules_from_strings

import mmdet_ext
from mmdet_ext.apis.configs import load_config
from mmdet_ext.apis.evaluate import ScoredSplit, leak_notes, save_samples
from mmdet_ext.apis.first_split import record_first_split
from mmdet_ext.apis.progress import ProgressHook
from mmdet_ext.apis.reporter import Reporter
from mmdet_ext.apis.run_data import read_split
from mmdet_ext.data.kept_split import read_kept_split
from mmdet_ext.engine.fine_tune_hook import start_from
from mmdet_ext.engine.history import History
from mmdet_ext.engine.migration import restore_logging
from mmdet_ext.engine.processes import require_even_shares, run_in_processes
from mmdet_ext.engine.quiet_runner import locked, quiet_runner, save_config
from mmdet_ext.engine.record_hook import RecordHook, progress
from mmdet_ext.engine.run_files import open_run, run_history
from mmdet_ext.engine.run_record import MODEL_FILE, SPLIT_FILE, Origin, RunRecord
from mmdet_ext.engine.trained_model import TrainedModel
from mmdet_ext.errors import UserError
from mmdet_ext.evaluation.report import Evaluation
from mmdet_ext.new_names import new_folder
from mmdet_ext.predict import Detector
from mmdet_ext.viz.curves import draw_class_ap, draw_curves

EVALUATION_FOLDER = "evaluation"


class TrainResult(NamedTuple):
    """What ``train`` returns.

    Attributes:
        run: The run's folder.
        model_file: Its ``model.safetensors``, or None for a model that such a file may not build.
        evaluation: That of its best checkpoint, on val.
        history: Its losses and APs on the way.
    """

    run: Path
    model_file: Path | None
    evaluation: Evaluation
    history: History


def start_run(
    config_file: Path, start: TrainedModel | None, reporter: Reporter, devices: int = 1
) -> TrainResult:
    """Train a config in a new folder under ``runs/``, perhaps from a trained model's weights."""
    config = load_config(config_file)
    restore_logging(config)  # it may be an old run's
    config.resume = False
    if start is not None:
        start_from(config, start.weights_file)
        _add_imports(config, start.config)
    require_val(config)
    require_even_shares(config, devices)
    origin = Origin(str(config_file.resolve()), file_digest(config_file))
    run = new_folder("runs", config_file.stem)
    with locked(run):
        data = record_first_split(config, run, start, reporter)
        record = RunRecord(config=config_file.name, data=data, origin=origin)
        train_in(run, record, config, reporter, devices=devices)
        return close_run(run, record, reporter)


def _add_imports(config: Config, other: Config) -> None:
    """Have a config import the modules that another does, which may hold its model's classes."""
    names: list[str] = []
    for one in (config, other):
        imports = (one.get("custom_imports") or {}).get("imports") or []
        names += [imports] if isinstance(imports, str) else imports
    config.merge_from_dict({"custom_imports.imports": list(dict.fromkeys(names))})


def require_val(config: Config) -> None:
    if not config.get("val_dataloader"):
        raise UserError(f"{config.filename} has no val_dataloader. Train it with `mim train`.")


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def train_in(
    run: Path,
    record: RunRecord,
    config: Config,
    reporter: Reporter,
    resume_from: Path | None = None,
    hooks: Sequence[Hook] = (),
    devices: int = 1,
) -> None:
    """Save the config and the record in a locked folder, train, and validate the last epoch."""
    config.work_dir = str(run.resolve())
    save_config(config, run / record.config)
    record.save(run)
    if devices == 1:
        _train(run, record, config, reporter, resume_from, hooks, devices)
        return
    run_in_processes(
        devices, _train_in_new_process, (run, record, config, resume_from, hooks, devices)
    )
    saved = open_run(run)
    record.best = saved.best
    record.last = saved.last


def _train_in_new_process(
    run: Path,
    record: RunRecord,
    config: Config,
    resume_from: Path | None,
    hooks: Sequence[Hook],
    devices: int,
) -> None:
    """It has imported nothing of the config's yet, and cannot reach the caller's reporter."""
    mmdet_ext.register()
    import_modules_from_strings(**config.get("custom_imports", dict(imports=None)))
    _train(run, record, config, Reporter(), resume_from, hooks, devices)


def _train(
    run: Path,
    record: RunRecord,
    config: Config,
    reporter: Reporter,
    resume_from: Path | None,
    hooks: Sequence[Hook],
    devices: int,
) -> None:
    """What each process does. The first of them records and reports."""
    history = run_history(run)
    runner = quiet_runner(config, resume_from, devices)
    for hook in hooks:
        runner.register_hook(hook)
    with reporter.steps() as show_step:
        if is_main_process():
            runner.register_hook(RecordHook(run, record, history))
            runner.register_hook(ProgressHook(run, reporter, show_step))
        runner.train()
        # It may have stopped between its last checkpoint and that one's validation.
        validated = [[entry["step"] for entry in history.evaluations]]
        broadcast_object_list(validated)
        if progress(runner) not in validated[0]:
            runner.val_loop.run()


def close_run(run: Path, record: RunRecord, reporter: Reporter) -> TrainResult:
    """Evaluate the best checkpoint on val, and write the model file and the pictures."""
    detector = Detector(run)
    val = read_split(detector.trained.config.val_dataloader)
    scored = ScoredSplit(detector, val, reporter.track)
    evaluation = scored.evaluation
    evaluation.at_default = evaluation.best
    record.score_threshold = evaluation.best.score
    record.save(run)
    seen = read_kept_split(run / SPLIT_FILE)
    evaluation.notes += leak_notes(val, seen)
    is_saved = scored.save_model(run / MODEL_FILE, seen)
    scored.save(run / EVALUATION_FOLDER)

    history = run_history(run)
    draw_curves(history.losses, history.evaluations).savefig(run / "curves.png")
    class_aps = {"Box AP": [figures.ap for figures in evaluation.classes]}
    if evaluation.mask_ap is not None:
        class_aps["Mask AP"] = [figures.mask_ap for figures in evaluation.classes]
    draw_class_ap(detector.classes, class_aps).savefig(run / "ap_by_class.png")
    save_samples(detector, val, evaluation.best.score, run / "samples")
    return TrainResult(run, run / MODEL_FILE if is_saved else None, evaluation, history)
