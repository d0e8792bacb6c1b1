"""Decoding each training image once."""

import mmcv
import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmdet.registry import TRANSFORMS
from torch.utils.data import get_worker_info


@TRANSFORMS.register_module(force=True)
class LoadCachedImage(LoadImageFromFile):
    """Loads an image, shrinks it if it is large, and keeps it in memory for the next epoch.

    It sets ``img``, which is read-only, ``img_shape`` and ``ori_shape``.

    Args:
        image_size: The longest side, in pixels, at which an image is kept.
        max_megabytes: The memory for the images, which a data loader's workers divide among
            them. The images that do not fit are decoded each time.
    """

    def __init__(self, image_size: int, max_megabytes: float = 2000) -> None:
        super().__init__()
        self.image_size = image_size
        self.max_megabytes = max_megabytes
        self._cache: dict[str, tuple[np.ndarray, tuple[int, int]]] = {}
        self._cached_bytes = 0

    @property
    def capacity(self) -> int:
        """How many images fit in the memory, if they are square."""
        return int(self.max_megabytes * 1e6 / (3 * self.image_size**2))

    def transform(self, results: dict) -> dict:
        path = results["img_path"]
        img, ori_shape = self._cache.get(path) or self._load(path)
        return results | dict(img=img, img_shape=img.shape[:2], ori_shape=ori_shape)

    def _load(self, path: str) -> tuple[np.ndarray, tuple[int, int]]:
        img = super().transform(dict(img_path=path))["img"]
        ori_shape = img.shape[:2]
        scale = self.image_size / max(ori_shape)
        if scale < 1:
            height, width = (max(round(side * scale), 1) for side in ori_shape)
            img = mmcv.imresize(img, (width, height), interpolation="area")
        img.flags.writeable = False

        worker = get_worker_info()
        budget = self.max_megabytes * 1e6 / (worker.num_workers if worker else 1)
        if self._cached_bytes + img.nbytes <= budget:
            self._cache[path] = img, ori_shape
            self._cached_bytes += img.nbytes
        return img, ori_shape
