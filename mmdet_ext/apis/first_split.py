"""The split of a new run, whose first weights may have been trained on some of its images."""

from pathlib import Path

from mmengine import Config

from mmdet_ext.apis.reporter import Reporter
from mmdet_ext.apis.run_data import (
    describe_data,
    folder_dataset,
    keep_split,
    seen_images,
    source_of,
)
from mmdet_ext.data.kept_split import KeptSplit, image_digests, joined, with_kept_split
from mmdet_ext.data.records import DataError
from mmdet_ext.data.source import Source
from mmdet_ext.engine.model_file import ModelFileError, is_model_file
from mmdet_ext.engine.run_record import RECORD_FILE, SPLIT_FILE, DataRecord
from mmdet_ext.engine.trained_model import TrainedModel
from mmdet_ext.whole_files import write_json


def record_first_split(
    config: Config, run: Path, start: TrainedModel | None, reporter: Reporter
) -> DataRecord:
    """Write a new run's ``split.json``, and have its config follow that where it must.

    Where the split is made, an image that the first weights have seen stays on its side. What
    they were trained on counts as trained on in this run too.

    Args:
        config: The run's config, which is changed in place.
        run: Its folder.
        start: The model that the config's ``load_from`` names, if the user gave it as such.
        reporter: Is told if val is not the one that is drawn.
    """
    seen = _seen_by_first_weights(config, start)
    dataset = folder_dataset(config.train_dataloader)
    if seen and dataset and not dataset.get("split_file"):
        source = source_of(dataset)
        seen = _one_side_each(seen, source)
        kept = with_kept_split(source, seen).splits
        is_usable = not (kept["train"].crowd.all() or kept["val"].crowd.all())
        if is_usable and kept["val"].images != source.splits["val"].images:
            write_json(run / SPLIT_FILE, seen)
            keep_split(config, run)
            reporter.say(
                f"The images that {config.load_from} has seen stay on their side of the split, "
                f"so train has {len(kept['train'].images):,} and val {len(kept['val'].images):,}."
            )

    data, split = describe_data(config, earlier=None)
    if seen:
        split.train = sorted({*split.train, *seen.train})
    write_json(run / SPLIT_FILE, split)
    if dataset and dataset.get("split_file"):  # which may be that of another run
        keep_split(config, run)
    return data


def _seen_by_first_weights(config: Config, start: TrainedModel | None) -> KeptSplit | None:
    weights = Path(config.get("load_from") or "")
    if not weights.is_file():
        return None
    if is_model_file(weights):
        try:
            return seen_images(weights)
        except ModelFileError:  # plain weights; if they are damaged, loading them will say so
            return None
    if (weights.parent / RECORD_FILE).is_file():
        return seen_images(weights.parent)
    return _split_in_config(start.config) if start else None


def _split_in_config(config: Config) -> KeptSplit | None:
    """For a run that recorded no split: that of its data folder, if this is still in its place."""
    loaders = [config.get("train_dataloader"), config.get("val_dataloader")]
    if not all(loader and folder_dataset(loader) for loader in loaders):
        return None
    try:
        _, split = describe_data(config, earlier=None)
    except DataError:
        return None
    return split


def _one_side_each(seen: KeptSplit, source: Source) -> KeptSplit:
    """An image with a copy on each side was trained on.

    An early model file lists only its val. In data that has some of that, the rest was trained on.
    """
    train = seen.train
    if not train and seen.val:
        digests = set(image_digests(joined([source.splits["train"], source.splits["val"]])))
        if not digests.isdisjoint(seen.val):
            train = sorted(digests.difference(seen.val))
    return KeptSplit(seen.made, train, sorted(set(seen.val).difference(train)))
