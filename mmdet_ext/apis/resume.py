"""Going on with a run: after a stop, for more epochs, or on data that has moved or changed."""

import shlex
from pathlib import Path

from mmengine import Config

from mmdet_ext.apis.configs import load_config
from mmdet_ext.apis.reporter import Reporter
from mmdet_ext.apis.run import TrainResult, close_run, file_digest, require_val, train_in
from mmdet_ext.apis.run_data import describe_data, keep_split, kept_split_of, move_data
from mmdet_ext.engine import config_changes
from mmdet_ext.engine.migration import is_saved_config, restore_logging
from mmdet_ext.engine.processes import require_even_shares
from mmdet_ext.engine.quiet_runner import locked
from mmdet_ext.engine.record_hook import VAL_FINGERPRINT
from mmdet_ext.engine.resume_hook import ResumeHook
from mmdet_ext.engine.run_files import open_run
from mmdet_ext.engine.run_record import MODEL_FILE, RECORD_FILE, SPLIT_FILE, RunRecord
from mmdet_ext.engine.saved_checkpoints import best_checkpoint, last_checkpoint, read_checkpoint
from mmdet_ext.errors import UserError
from mmdet_ext.whole_files import write_json


def resume_run(
    run: Path, epochs: int | None, data: str | Path | None, reporter: Reporter, devices: int = 1
) -> TrainResult:
    """Go on from a run's last whole checkpoint, as the config in its folder now says.

    Args:
        run: The folder of a run of any release, or a work folder of ``mim train``.
        epochs: Its new length in all.
        data: The place to which its data has moved.
        reporter: Is told of the progress.
        devices: The processes that share each batch.
    """
    _require_run(run)
    with locked(run):
        record = open_run(run)
        config = _load_saved_config(run / record.config, epochs)
        require_even_shares(config, devices)
        if data is not None:
            move_data(config, data)
        keep_split(config, run)
        data_record, kept = describe_data(config, earlier=kept_split_of(run))

        hooks = []
        checkpoint = last_checkpoint(run, record.last)
        if checkpoint is None:
            _require_nothing_trained(run)
            reporter.say(f"{run} has no checkpoint yet, so it starts from the beginning.")
        else:
            meta = read_checkpoint(checkpoint).get("meta", {})
            changes = config_changes.changed_settings(config, meta.get("cfg", ""))
            config_changes.require_followed(config, changes)
            config_changes.require_schedule_to_the_end(config, meta)
            _report_start(run, record, config, meta.get("epoch", 0), reporter)
            old_fingerprints = (record.data or data_record).fingerprints
            # The record is ahead of the checkpoint if the last resumption saved none.
            scored_val = meta.get(VAL_FINGERPRINT, old_fingerprints["val"])
            new_val = scored_val != data_record.fingerprints["val"]
            if old_fingerprints != data_record.fingerprints:
                reporter.say("Note: the data has changed, and the run goes on with it as it is.")
            hooks.append(ResumeHook(config_changes.changes_schedule(changes), new_val))

        record.data = data_record
        write_json(run / SPLIT_FILE, kept)
        old_model = _model_digest(run)
        train_in(run, record, config, reporter, checkpoint, hooks, devices)
        result = close_run(run, record, reporter)
        if _model_digest(run) != old_model:
            _report_old_exports(run, reporter)
        return result


def _model_digest(run: Path) -> str | None:
    return file_digest(run / MODEL_FILE) if (run / MODEL_FILE).exists() else None


def _report_old_exports(run: Path, reporter: Reporter) -> None:
    command = shlex.join(["mmdet-ext", "export", str(run)])
    for file in sorted(run.glob("*.onnx")):
        reporter.say(f"Note: {file} holds an earlier model. To export the new one: {command}")


def _require_run(run: Path) -> None:
    """Refuse, before anything is written there, a folder that no training made."""
    if run.is_file():
        raise UserError(f"{run} is a file, but --resume takes a run's folder. Try --from.")
    config_file = run / open_run(run).config
    if not (run / RECORD_FILE).exists() and not is_saved_config(config_file):
        raise UserError(
            f"{run} is not the folder of a run: no training saved {config_file.name} there. "
            f"To train that config: {shlex.join(['mmdet-ext', 'train', str(config_file)])}"
        )


def _load_saved_config(config_file: Path, epochs: int | None) -> Config:
    config = load_config(config_file)
    require_val(config)
    restore_logging(config)
    if config.get("resume"):  # mmengine saved how an earlier resumption began
        config.resume = False
        config.load_from = None
    if epochs is not None:
        if "max_epochs" not in config.train_cfg:
            raise UserError(f"{config_file} counts no epochs. Edit its train_cfg.max_iters.")
        config.train_cfg.max_epochs = epochs
    return config


def _require_nothing_trained(run: Path) -> None:
    """A run without a checkpoint starts over, which must not cost it a trained model."""
    if best_checkpoint(run) or (run / MODEL_FILE).exists():
        raise UserError(
            f"{run} has no whole checkpoint with its optimizer left, so it cannot go on. "
            "Start a new run from its weights with --from."
        )


def _report_start(
    run: Path, record: RunRecord, config: Config, epochs_done: int, reporter: Reporter
) -> None:
    """Say from where the run goes on, or refuse if the user cannot have meant this."""
    max_epochs = config.train_cfg.get("max_epochs")
    if max_epochs is not None and max_epochs < epochs_done:
        raise UserError(
            f"{run} has trained {epochs_done} epochs, so it cannot end after {max_epochs}. "
            "--epochs is the length of the whole run."
        )
    is_done = max_epochs == epochs_done
    follows = f"The run follows {run / record.config}, and --epochs sets its length."
    origin = record.origin
    if origin and Path(origin.path).is_file() and file_digest(Path(origin.path)) != origin.sha256:
        edited = f"{origin.path} has changed since the run began, but is no longer read."
        if is_done and (run / MODEL_FILE).exists():
            raise UserError(f"There is nothing to train. {edited} {follows}")
        reporter.say(f"Note: {edited} {follows}")
    if is_done:
        reporter.say(f"All {max_epochs} epochs are trained. {follows}")
    elif max_epochs is not None:
        reporter.say(f"Going on after epoch {epochs_done} of {max_epochs}.")
