"""Running a trained detector on images and videos."""

from mmdet_ext.predict.detector import Detector, Prediction
from mmdet_ext.predict.files import image_files

__all__ = ["Detector", "Prediction", "image_files"]
