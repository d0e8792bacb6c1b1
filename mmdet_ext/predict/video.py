"""Reading and writing videos, frame by frame."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmdet_ext.data.records import DataError
from mmdet_ext.predict.images import LoadedImage

DEFAULT_FPS = 25.0  # for a file that states none
CODEC = "mp4v"  # MPEG-4 part 2, since OpenCV's wheels have no H.264 encoder
MAX_TICKS = 65_535  # the codec holds a frame rate as a fraction, whose numerator is at most this


class VideoReader:
    """A video file's BGR frames, turned as a player shows them. They can be read once.

    Attributes:
        fps: The frames in a second.
        num_stated: The frames that the file says it has, or 0. Some formats give an estimate.
    """

    def __init__(self, path: str | Path) -> None:
        if not os.path.isfile(path):
            raise DataError(f"{path} cannot be read: there is no such file.")
        self.path = str(path)
        self._capture = cv2.VideoCapture(_ffmpeg_path(path), cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        has_frame, self._first = self._capture.read()
        if not has_frame:
            raise DataError(f"{path} cannot be read: OpenCV finds no frame of a video in it.")
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if fps > 0 else DEFAULT_FPS
        self.num_stated = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def __iter__(self) -> Iterator[LoadedImage]:
        pixels = self._first
        try:
            for frame in itertools.count():
                yield LoadedImage(pixels, self.path, frame=frame)
                has_frame, pixels = self._capture.read()
                if not has_frame:
                    return
        finally:
            self._capture.release()


class VideoWriter:
    """Writes BGR frames of one size as MP4. The file can be played once it is closed."""

    def __init__(self, file: Path, fps: float) -> None:
        self.file = file
        self.fps = _storable_fps(fps)
        self._writer: cv2.VideoWriter | None = None

    def write(self, frame: np.ndarray) -> None:
        height, width = frame.shape[:2]
        if height % 2 or width % 2:  # the codec would drop the last row or column
            frame = cv2.copyMakeBorder(frame, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        if self._writer is None:
            codec = cv2.VideoWriter.fourcc(*CODEC)
            size = (frame.shape[1], frame.shape[0])
            path = _ffmpeg_path(self.file)
            self._writer = cv2.VideoWriter(path, cv2.CAP_FFMPEG, codec, self.fps, size)
            if not self._writer.isOpened():
                raise DataError(f"{self.file} cannot be written with {width}x{height} pixels.")
        self._writer.write(frame)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()


def _ffmpeg_path(path: str | Path) -> Any:
    """The path in a form that OpenCV's FFmpeg takes, whatever its name."""
    # The start of a relative name such as "12:30.mp4" would be taken for a protocol.
    absolute = os.path.abspath(path)
    # As a string, a name that is not UTF-8 crashes the process.
    return absolute if absolute.isprintable() else os.fsencode(absolute)


def _storable_fps(fps: float) -> float:
    """A frame rate with as many decimals as the codec holds. OpenCV would give it three."""
    fps = min(fps, MAX_TICKS)
    return round(fps, math.floor(math.log10(MAX_TICKS / fps)))
