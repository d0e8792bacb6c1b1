"""Predicting image and video files into a folder of pictures and labels."""

import itertools
import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import mmcv
import numpy as np
from mmengine.structures import InstanceData

from mmdet_ext.data.records import DataError
from mmdet_ext.predict import Detector
from mmdet_ext.predict.files import FoundFiles
from mmdet_ext.predict.images import LoadedImage, has_more_frames
from mmdet_ext.predict.labels import LABEL_WRITERS, IdsWriter, ImageInfo
from mmdet_ext.predict.video import VideoReader, VideoWriter
from mmdet_ext.viz.detections import draw_detections, save_picture

MAX_JPEG_SIDE = 65_500
MIN_SHARE_OF_FRAMES = 0.9  # of those that a video states; some formats only estimate them


class PredictOptions(NamedTuple):
    """``score``, ``tile`` and ``batch_size`` are those of ``Detector.predict``."""

    score: float | None = None
    tile: int | None = None
    batch_size: int = 4
    pictures: bool = True  # also videos
    formats: Sequence[str] = ("coco",)  # keys of LABEL_WRITERS


class Step(NamedTuple):
    """An image or a frame that is done and written, or else something to report."""

    files_done: float  # the share of a file that it stands for
    num_detections: int | None = None  # None if nothing was predicted
    error: str | None = None
    note: str | None = None


class FolderPredictor:
    """Writes the results of each image and frame as soon as they are known.

    Args:
        detector: The model.
        files: The images and videos; at least one.
        folder: An empty folder for the results.
        options: What to predict and to write.
    """

    def __init__(
        self, detector: Detector, files: FoundFiles, folder: Path, options: PredictOptions
    ) -> None:
        self.detector = detector
        self.files = files
        self.folder = folder
        self.options = options
        writer_types = [
            IdsWriter,
            *(LABEL_WRITERS[name] for name in dict.fromkeys(options.formats)),
        ]
        self._writers = [writer_type(folder, detector.classes) for writer_type in writer_types]
        self._image_ids = itertools.count(1)
        parents = {os.path.dirname(os.path.abspath(file)) for file in files.images + files.videos}
        self._root = os.path.commonpath(list(parents))
        self._picture_names = _UniqueNames(Path(file).stem for file in files.images + files.videos)
        self._label_names = _UniqueNames(map(self._label_name, files.images))

    def steps(self) -> Generator[Step, None, None]:
        """Do the work, step by step. Closing the iterator completes the video at hand."""
        for image, found in self._detect(self.detector.load(self.files.images)):
            yield self._write_image(image, found)
        for path in self.files.videos:
            try:
                yield from self._predict_video(VideoReader(path))
            except DataError as error:
                yield Step(files_done=1, error=str(error))

    def _detect(self, images: Iterable[LoadedImage]) -> Iterator[tuple[LoadedImage, InstanceData]]:
        options = self.options
        return self.detector.stream(images, options.score, options.tile, options.batch_size)

    def _write_image(self, image: LoadedImage, found: InstanceData) -> Step:
        if image.error is not None:
            return Step(files_done=1, error=image.error)
        path = str(image.path)
        self._write_labels(image, found)
        if self.options.pictures:
            name = self._picture_names.take(Path(path).stem)
            suffix = ".jpg" if max(image.pixels.shape) <= MAX_JPEG_SIDE else ".png"
            picture = draw_detections(_bgr_of(image), found, self.detector.classes)
            save_picture(picture, self.folder / f"{name}{suffix}")
        note = f"Only the first frame of {path} was predicted." if has_more_frames(path) else None
        return Step(files_done=1, num_detections=len(found), note=note)

    def _predict_video(self, video: VideoReader) -> Iterator[Step]:
        file = self.folder / f"{self._picture_names.take(Path(video.path).stem)}.mp4"
        share = 1 / video.num_stated if video.num_stated else 0
        num_frames = 0
        with closing(VideoWriter(file, video.fps)) as writer:
            for frame, found in self._detect(video):
                self._write_labels(frame, found)
                if self.options.pictures:
                    writer.write(draw_detections(frame.pixels, found, self.detector.classes))
                num_frames += 1
                yield Step(files_done=share, num_detections=len(found))
        note = None
        if num_frames < MIN_SHARE_OF_FRAMES * video.num_stated:
            note = (
                f"{video.path} states {video.num_stated:,} frames, but {num_frames:,} could be "
                "read. It may be cut off."
            )
        yield Step(files_done=1 - share * num_frames, note=note)

    def _label_name(self, path: str) -> str:
        name, _ = os.path.splitext(os.path.relpath(path, self._root))
        return name

    def _write_labels(self, image: LoadedImage, found: InstanceData) -> None:
        path = str(image.path)
        name = self._label_name(path)
        if image.frame is not None:
            name = f"{name}_{image.frame:06d}"
        height, width = image.pixels.shape[:2]
        name = self._label_names.take(name)
        info = ImageInfo(next(self._image_ids), path, name, width, height, image.frame)
        for writer in self._writers:
            writer.write(info, found)


def _bgr_of(image: LoadedImage) -> np.ndarray:
    """The pixels to draw on. A model's own loader may have given gray or 16-bit ones."""
    is_bgr = image.pixels.dtype == np.uint8 and image.pixels.shape[2:] == (3,)
    return image.pixels if is_bgr else mmcv.imread(image.path)


class _UniqueNames:
    """Puts a number after a name that is taken, also where letter case tells no files apart.

    A numbered name is never one of ``own_names``, whose file would seem to have another's results.
    """

    def __init__(self, own_names: Iterable[str]) -> None:
        self._own_names = {name.casefold() for name in own_names}
        self._times_asked: Counter[str] = Counter()

    def take(self, name: str) -> str:
        self._times_asked[name.casefold()] += 1
        number = self._times_asked[name.casefold()]
        if number == 1:
            return name
        numbered = f"{name}_{number}"
        return self.take(name if numbered.casefold() in self._own_names else numbered)
