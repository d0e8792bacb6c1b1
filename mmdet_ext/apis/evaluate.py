"""Evaluating a trained model: its figures, and the pictures that explain them."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import mmcv
import numpy as np
from mmengine.structures import InstanceData

from mmdet_ext.apis.evaluation_data import choose_split
from mmdet_ext.apis.run_data import seen_images
from mmdet_ext.data import checks
from mmdet_ext.data.images import Track
from mmdet_ext.data.kept_split import KeptSplit, image_digests
from mmdet_ext.data.records import DataError, Split
from mmdet_ext.data.source import file_problems, refuse
from mmdet_ext.engine.model_file import ModelFileError
from mmdet_ext.engine.run_record import MODEL_FILE
from mmdet_ext.evaluation.at_threshold import image_errors
from mmdet_ext.evaluation.matching import Matches, match_image
from mmdet_ext.evaluation.report import Evaluation, summarize
from mmdet_ext.evaluation.truth import ImageTruth, truth_by_image
from mmdet_ext.new_names import new_folder
from mmdet_ext.predict import Detector
from mmdet_ext.predict.images import LoadedImage
from mmdet_ext.predict.tiled import NO_TILES
from mmdet_ext.viz.detections import draw_detections, enlarged, save_picture
from mmdet_ext.viz.evaluation import draw_confusion, draw_errors, draw_pr_curves
from mmdet_ext.whole_files import write_whole

EVALUATION_FILE = "evaluation.json"
NUM_SAMPLES = 6
MIN_SAMPLE_SIDE = 400  # pixels; a smaller image is enlarged, to leave room for the captions
TILES_AT_ONCE = 4


def evaluate(
    run: str | Path,
    data: str | Path | None = None,
    split: str = "val",
    device: str | None = None,
    track: Track | None = None,
) -> Evaluation:
    """Evaluate a model, and write the results in a new folder under ``evaluations/``.

    Args:
        run: A run's folder, a work folder of ``mim train``, or a model file.
        data: A COCO, Pascal VOC, YOLO or labelme folder. By default the run's own data. Classes
            are matched by name.
        split: ``train``, ``val``, ``test`` or ``all``. The val of data that declares none is the
            images that training held out or, if it has none of those, all its images.
        device: By default a GPU if there is one.
        track: Shows the progress.

    Returns:
        The figures, which ``evaluation.json`` holds too.
    """
    run = Path(run)
    detector = Detector(run, device=device)
    images = choose_split(run, detector.trained.config, data, split)
    scored = ScoredSplit(detector, images, track, tile=NO_TILES if data is None else None)
    name = run.resolve().name if run.is_dir() else run.stem
    evaluation = scored.evaluation
    seen = seen_images(run)
    if seen and split != "train":
        evaluation.notes += leak_notes(images, seen)

    folder = new_folder("evaluations", f"{name}_{split}")
    if run.is_dir() and split == "val" and data is None and not (run / MODEL_FILE).exists():
        seen = seen or KeptSplit(made=True, train=[], val=image_digests(images))
        scored.save_model(folder / MODEL_FILE, seen)
    scored.save(folder)
    return evaluation


def leak_notes(split: Split, seen: KeptSplit) -> list[str]:
    """A note if a model was trained on any of a split's images, and else none."""
    is_leaked = np.isin(image_digests(split), seen.train)
    if not is_leaked.any():
        return []
    example = split.images[is_leaked.argmax()].name
    return [f"The model was trained on {is_leaked.sum():,} of these images, such as {example}."]


class ScoredSplit:
    """A detector's matches on the images of a split, and their ``evaluation``.

    ``tile`` is that of ``Detector.predict``. By default images are predicted whole, as in training.
    """

    def __init__(
        self,
        detector: Detector,
        split: Split,
        track: Track | None = None,
        tile: int | None = NO_TILES,
    ) -> None:
        self.detector = detector
        notes: list[str] = []
        split = _with_known_classes(split, detector.classes, notes)
        refuse(file_problems({"val": split}, images=True, masks=False, track=track))
        with_masks = any(name.endswith("mask_head") for name, _ in detector.model.named_modules())
        if with_masks and checks.missing_masks(split):
            with_masks = False
            notes.append("Not every object has a mask, so only the boxes are evaluated.")

        self.truths = truth_by_image(split, range(len(detector.classes)))
        self.matches, mask_matches = _match(detector, self.truths, with_masks, tile, track)
        default_score = detector.trained.score_threshold
        self.evaluation = replace(
            summarize(self.truths, self.matches, mask_matches, detector.classes, default_score),
            model=detector.trained.weights_file,
            split=split.origin,
            notes=notes,
        )

    def save(self, folder: Path) -> None:
        """Write the JSON file and the pictures."""
        evaluation = self.evaluation
        evaluation.folder = str(folder)
        shutil.rmtree(folder / "worst", ignore_errors=True)  # those from before a run trained on
        (folder / "worst").mkdir(parents=True)
        text = json.dumps(asdict(evaluation), indent=1, ensure_ascii=False) + "\n"
        # Python's escape for a byte of a file's name that is not UTF-8 is JSON's too.
        write_whole(folder / EVALUATION_FILE, text.encode(errors="backslashreplace"))
        draw_pr_curves(evaluation).savefig(folder / "pr_curves.png")
        draw_confusion(evaluation).savefig(folder / "confusion.png")
        for rank, worst in enumerate(evaluation.worst_images, 1):
            truth = self.truths[worst.index]
            errors = image_errors(truth, self.matches[worst.index], evaluation.best.score)
            image = mmcv.imread(worst.path, channel_order="rgb")
            figure = draw_errors(image, errors, self.detector.classes)
            figure.savefig(folder / "worst" / f"{rank}_{Path(worst.path).stem[:100]}.jpg")

    def save_model(self, path: Path, seen: KeptSplit) -> bool:
        """Write the model file with the best threshold, or note why not and return False."""
        trained = self.detector.trained._replace(score_threshold=self.evaluation.best.score)
        try:
            trained.save(path, held_out=seen.val if seen.made else [], trained_on=seen.train)
        except ModelFileError as error:
            self.evaluation.notes.append(str(error))
            return False
        return True


def save_samples(
    detector: Detector, split: Split, score: float, folder: Path, suffix: str = ".jpg"
) -> None:
    """Draw the detections of at least ``score`` on a split's first few images."""
    folder.mkdir(exist_ok=True)
    for image in split.images[:NUM_SAMPLES]:
        path = str(image.path)
        found = _detect(detector, path, score, NO_TILES)
        pixels, found = enlarged(mmcv.imread(path), found, MIN_SAMPLE_SIDE)
        picture = draw_detections(pixels, found, detector.classes)
        save_picture(picture, folder / f"{Path(path).stem}{suffix}")


def _detect(detector: Detector, path: str, score: float, tile: int | None) -> InstanceData:
    image = LoadedImage(detector.whole_images.read_checked(path), path)
    ((_, found),) = detector.stream([image], score, tile, batch_size=TILES_AT_ONCE)
    return found


def _with_known_classes(split: Split, classes: list[str], notes: list[str]) -> Split:
    """The split with the model's labels, and without the objects of classes that it lacks."""
    is_known = np.isin(split.classes, classes)
    known = split.objects(is_known[split.labels])
    if known.crowd.all():
        raise DataError(
            f"{split.file} has no object of the model's classes {classes} in this split. "
            f"Its own are {split.classes}."
        )
    if num_unknown := len(split.labels) - len(known.labels):
        names = [name for name in split.classes if name not in classes]
        notes.append(f"{num_unknown:,} objects are left out, since the model lacks {names}.")
    labels = [classes.index(split.classes[label]) for label in known.labels.tolist()]
    return replace(known, classes=classes, labels=np.array(labels, int))


def _match(
    detector: Detector,
    truths: list[ImageTruth],
    with_masks: bool,
    tile: int | None,
    track: Track | None,
) -> tuple[list[Matches], list[Matches]]:
    """Predict each image, and match its detections by their boxes and perhaps by their masks."""
    bbox_matches = []
    mask_matches = []
    tracked = track(truths, len(truths), "Evaluating") if track else truths
    for img_ind, truth in enumerate(tracked):
        found = _detect(detector, str(truth.image.path), score=0, tile=tile)
        bbox_matches.append(match_image(img_ind, truth, found, "bbox"))
        if with_masks:
            mask_matches.append(match_image(img_ind, truth, found, "segm"))
    return bbox_matches, mask_matches
