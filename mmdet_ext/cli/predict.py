"""`mmdet-ext predict`: pictures, videos and labels for files and folders."""

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from gettext import ngettext
from pathlib import Path

from rich.progress import Progress

from mmdet_ext.apis.predict import FolderPredictor, PredictOptions
from mmdet_ext.cli.console import console
from mmdet_ext.data.records import DataError
from mmdet_ext.new_names import new_folder
from mmdet_ext.predict import Detector
from mmdet_ext.predict.files import FoundFiles, find_files
from mmdet_ext.predict.options import check_options

INTERRUPTED = 130  # the exit status that a shell gives for Ctrl-C


def predict(run: str, sources: Sequence[str], options: PredictOptions) -> None:
    check_options(options.score, options.tile, options.batch_size)
    files = find_files(sources)
    _report_passed_over(files)
    num_files = len(files.images) + len(files.videos)
    if num_files == 0:
        raise DataError(f"There are no images or videos in {', '.join(sources)}.")
    detector = Detector(run)
    folder = new_folder("predictions", _name_of(run))
    predictor = FolderPredictor(detector, files, folder, options)

    counts: Counter[str] = Counter()
    try:
        _follow(predictor, num_files, counts)
    except KeyboardInterrupt:
        console.print(f"Stopped. The results of {counts['images']:,} images are in {folder}")
        sys.exit(INTERRUPTED)
    score = detector.score_threshold if options.score is None else options.score
    images = "images and frames" if files.videos else ngettext("image", "images", counts["images"])
    console.print(
        f"{counts['detections']:,} detections with a score of at least {score:.3g} "
        f"in {counts['images']:,} {images}: {folder}"
    )
    if counts["errors"]:
        raise DataError(f"{counts['errors']} of {num_files} files could not be predicted.")


def _name_of(run: str) -> str:
    path = Path(run).resolve()
    return path.name if path.is_dir() else path.stem


def _report_passed_over(files: FoundFiles) -> None:
    for folder in files.output_folders:
        _note(f"{folder} holds runs or predictions, and was passed over. Name it to predict it.")
    if files.others:
        suffixes = Counter(Path(file).suffix.lower() or "no suffix" for file in files.others)
        kinds = ", ".join(f"{suffix} ({count:,})" for suffix, count in suffixes.most_common())
        _note(f"Files of no known image or video format were passed over: {kinds}.")


def _follow(predictor: FolderPredictor, num_files: int, counts: Counter[str]) -> None:
    """Run the steps under a progress bar, and count the images, detections and errors."""
    progress = Progress(console=console, transient=True, disable=not console.is_terminal)
    with progress, closing(predictor.steps()) as steps:
        task = progress.add_task("Predicting", total=num_files)
        for step in steps:
            progress.advance(task, step.files_done)
            if step.num_detections is not None:
                counts.update(images=1, detections=step.num_detections)
            if step.error:
                counts.update(errors=1)
                console.print(f"Error: {step.error}", style="red")
            if step.note:
                _note(step.note)


def _note(text: str) -> None:
    console.print(f"Note: {text}", style="yellow")
