"""The sizes, limits and schedule of a run, chosen from its data. It needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mmdet_ext.data.records import Split
from mmdet_ext.data.source import Source
from mmdet_ext.errors import UserError

MODELS = ("atss", "fcos", "retinanet", "centripetalnet")


class Size(NamedTuple):
    backbone: str  # timm's name
    channels: int  # of the neck and the head
    zoom: float  # how much larger the objects are in the input than for size n


SIZES = {
    "n": Size("mobilenetv4_conv_small.e2400_r224_in1k", channels=64, zoom=1.0),
    "s": Size("efficientnet_b0.ra_in1k", channels=96, zoom=1.25),
    "m": Size("resnet50.a1_in1k", channels=160, zoom=1.5),
}

# The input, in pixels. An object's size is the root of its box's area.
SMALL_OBJECT = 16  # to be found at all, small objects should have this size,
MAX_LONG_OBJECT = 320  # but long ones must not outgrow this
MEDIAN_OBJECT = 64  # for exact boxes, the median object should have this size,
USUAL_LONG_OBJECT = 160  # but that is not worth longer objects than this,
USUAL_IMAGE = 512  # nor a larger image than this
MIN_IMAGE = 192
MAX_IMAGE = 6144  # since evaluation takes an image whole
MAX_ENLARGED_IMAGE = 2048
MAX_ENLARGEMENT = 1.5
MIN_CROP = 160
MAX_CROP = 640
CROP_PER_OBJECT = 1.4  # a crop's side, in lengths of a long object
MOSAIC_GROWTH = 2**0.5  # of a crop's side, if all crops are mosaics
SIZE_DIVISOR = 32  # the backbone's largest stride
OBJECT_PER_STRIDE = 7  # the longest object that a level suits, in its strides
WHOLE_CLASS = 20  # a class of fewer objects counts for less, so that a stray box sets no size
FINE_CORNERS = 14  # with small objects under this size, corners are found at stride 4, and not 8
CELLS_PER_CORNER = 2  # that are paired

# The schedule.
CROPS_PER_ROOT = 500  # times the root of images x classes
MIN_ROOT = 10  # the new layers need their steps, however few the images are
MAX_CPU_PIXELS = 1.2e9  # of all crops together
CROP_OVERHEAD = 100**2  # what a crop costs whatever its size, in pixels
CPU_BATCH = 8  # crops
GPU_BATCH = 16
GPU_FACTOR = 8  # how much longer a GPU's schedule is
MIN_PASSES = 5  # over the images, however many there are
MIN_EPOCH_SIZE = 256  # crops
NUM_EVALUATIONS = 4
DEGRADE_PROB = 0.2  # for each of blur, haze and noise,
MIN_DEGRADED_STEPS = 300  # which slow the learning too much for a run of fewer steps
LONG_BUDGET = 5  # a budget of so many runs of size n is better spent on size s


@dataclass(frozen=True)
class Options:
    """What a user may choose. Whatever is left as ``None`` is chosen from the data and the device.

    Args:
        model: One of ``MODELS``. By default ATSS, or CentripetalNet with ``masks``.
        masks: Learn instance masks too.
        size: One of ``SIZES``. By default ``n``, or ``s`` on a GPU and for many ``minutes``.
        backbone: A timm model, in place of the size's own.
        image_size: The longer side of an image in the input, in pixels.
        batch_size: The crops in a step.
        epochs: The passes over the training images.
        minutes: In place of ``epochs``: train as long as fits in this time, on this machine.
        seed: Of the training, and of the split that is made if the data has no val.
    """

    model: str | None = None
    masks: bool = False
    size: str | None = None
    backbone: str | None = None
    image_size: int | None = None
    batch_size: int | None = None
    epochs: int | None = None
    minutes: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.model not in (None, *MODELS):
            raise UserError(f"The model must be one of {list(MODELS)}, not {self.model!r}.")
        if self.size not in (None, *SIZES):
            raise UserError(f"The size must be one of {list(SIZES)}, not {self.size!r}.")
        if self.masks and self.model not in (None, "centripetalnet"):
            raise UserError(f"{self.model} has no mask head. Use --model centripetalnet.")
        if self.epochs is not None and self.minutes is not None:
            raise UserError("--epochs and --minutes both set the length of the run. Give one.")
        for name in ("image_size", "batch_size", "epochs", "minutes"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise UserError(f"{name} must be a number above 0, not {value}.")


@dataclass(frozen=True)
class Plan:
    """What goes into a written config, beside the data's place and classes."""

    model: str
    backbone: str
    channels: int
    image_size: int
    shrinks_images: bool
    crop_size: int
    strides: tuple[int, ...]  # of the maps that the head reads
    flips: bool
    mosaic_prob: float
    max_per_img: int
    batch_size: int
    epoch_size: int  # crops
    epochs: int

    @property
    def num_steps(self) -> int:
        return self.epochs * math.ceil(self.epoch_size / self.batch_size)

    @property
    def degrade_prob(self) -> float:
        return DEGRADE_PROB if self.num_steps >= MIN_DEGRADED_STEPS else 0.0

    @property
    def limits(self) -> dict[str, int]:
        """The entries of the model's ``test_cfg`` that make room for ``max_per_img`` detections."""
        num_candidates = 10 * self.max_per_img
        if self.model == "centripetalnet":
            stages = dict(corner_topk=CELLS_PER_CORNER * self.max_per_img, max_pairs=num_candidates)
        else:
            stages = dict(nms_pre=num_candidates)
        return dict(**stages, max_per_img=self.max_per_img)

    def with_steps(self, num_steps: float) -> "Plan":
        """This plan with about so many steps, in epochs that are no longer than they were."""
        epochs = max(math.ceil(num_steps * self.batch_size / self.epoch_size), NUM_EVALUATIONS)
        epoch_steps = max(round(num_steps / epochs), 1)
        return replace(self, epochs=epochs, epoch_size=epoch_steps * self.batch_size)


class _ObjectSizes(NamedTuple):
    """As shares of the image's longer side. A rare class counts as much as a common one."""

    small: float  # the size below which a tenth of the objects lie
    median: float
    long: float  # the longer side below which nine tenths lie
    longest: float  # and all but a hundredth


def make_plan(source: Source, options: Options, gpu: bool) -> Plan:
    """Choose the settings of a run.

    Args:
        source: The data, which has passed its checks.
        options: The user's choices. ``minutes`` is left to the caller, who can time the machine.
        gpu: Whether the run is for a GPU.

    Returns:
        The plan, which depends on nothing else.
    """
    train = source.splits["train"]
    model = options.model or ("centripetalnet" if options.masks else "atss")
    size = SIZES[options.size or ("s" if gpu else "n")]
    objects = _object_sizes(train)
    native_size = float(np.median(train.img_sizes().max(1)))
    image_size = options.image_size or _image_size(objects, native_size, size.zoom)
    _refuse_thin_images(source, image_size)
    plain_crop = _crop_size(objects, image_size)
    mosaic_prob = _mosaic_prob(model, objects.median * image_size, plain_crop)
    # Tiles cut more objects, so pure mosaics are larger. Fewer of them cost the same.
    crop_size = _mosaic_size(plain_crop, image_size) if mosaic_prob == 1 else plain_crop
    crop_share = (plain_crop / crop_size) ** 2
    strides = _strides(model, objects, image_size)
    most_objects = max(
        np.bincount(split.img_inds, minlength=1).max() for split in source.splits.values()
    )
    cpu_batch = 2 * round(CPU_BATCH * crop_share / 2)  # even, so that two processes can share it
    batch_size = options.batch_size or (GPU_BATCH if gpu else cpu_batch)
    epoch_steps = math.ceil(max(len(train.images), MIN_EPOCH_SIZE) / batch_size)
    plan = Plan(
        model=model,
        backbone=options.backbone or size.backbone,
        channels=size.channels // 2 if strides == (4,) else size.channels,  # for the same cost
        image_size=image_size,
        shrinks_images=image_size < native_size,
        crop_size=crop_size,
        strides=strides,
        flips=not _names_both_sides(source.classes),
        mosaic_prob=mosaic_prob,
        max_per_img=max(100, _round_up(1.5 * most_objects, 50)),
        batch_size=batch_size,
        epoch_size=epoch_steps * batch_size,
        epochs=options.epochs or 1,
    )
    if options.epochs:
        return plan
    num_crops = crop_share * _num_crops(train, image_size, plain_crop)
    num_crops = max(num_crops, MIN_PASSES * len(train.images))
    return plan.with_steps(num_crops * (GPU_FACTOR if gpu else 1) / batch_size)


def _object_sizes(train: Split) -> _ObjectSizes:
    train = train.objects(~train.crowd)
    extents = train.bboxes[:, 2:] - train.bboxes[:, :2]
    extents = extents / train.img_sizes().max(1)[train.img_inds, None]
    weights = 1 / np.maximum(np.bincount(train.labels), WHOLE_CLASS)[train.labels]

    def quantile(values: np.ndarray, share: float) -> float:
        order = values.argsort()
        cumulative = weights[order].cumsum()
        return float(values[order][cumulative.searchsorted(share * cumulative[-1])])

    sizes = np.sqrt(extents.prod(1))
    lengths = extents.max(1)
    return _ObjectSizes(
        small=quantile(sizes, 0.1),
        median=quantile(sizes, 0.5),
        long=quantile(lengths, 0.9),
        longest=quantile(lengths, 0.99),
    )


def _image_size(objects: _ObjectSizes, native_size: float, zoom: float) -> int:
    """As small as the objects allow, since the number of steps decides the AP."""
    to_find = min(SMALL_OBJECT / objects.small, MAX_LONG_OBJECT / objects.long)
    to_locate = min(MEDIAN_OBJECT / objects.median, USUAL_LONG_OBJECT / objects.long, USUAL_IMAGE)
    wanted = zoom * max(to_find, to_locate, MIN_IMAGE)
    enlarged = min(MAX_ENLARGEMENT * native_size, MAX_ENLARGED_IMAGE)
    allowed = max(min(native_size, MAX_IMAGE), enlarged, MIN_IMAGE)
    return SIZE_DIVISOR * round(min(wanted, allowed) / SIZE_DIVISOR)


def _refuse_thin_images(source: Source, image_size: int) -> None:
    """mmdet's ``Resize`` fails on an image of which it leaves no row, after the first epochs."""
    for name, split in source.splits.items():
        img_sizes = split.img_sizes()
        is_thin = image_size * img_sizes.min(1) / img_sizes.max(1) < 0.5
        if name != "train" and is_thin.any():
            img_ind = int(is_thin.argmax())
            width, height = img_sizes[img_ind]
            raise UserError(
                f"{split.images[img_ind].path} is {width:g}x{height:g} pixels, so nothing is left "
                f"of it at an image size of {image_size}. Take it out of {name}, or raise "
                "--image-size."
            )


def _crop_size(objects: _ObjectSizes, image_size: int) -> int:
    length = objects.long * image_size
    wanted = max(min(CROP_PER_OBJECT * length, MAX_CROP), length, MIN_CROP)
    return _round_up(min(wanted, image_size), SIZE_DIVISOR)


def _mosaic_size(crop_size: int, image_size: int) -> int:
    wanted = SIZE_DIVISOR * round(MOSAIC_GROWTH * crop_size / SIZE_DIVISOR)
    return max(min(wanted, _round_up(image_size, SIZE_DIVISOR), MAX_CROP), crop_size)


def _strides(model: str, objects: _ObjectSizes, image_size: int) -> tuple[int, ...]:
    if model == "centripetalnet":
        return (4,) if objects.small * image_size < FINE_CORNERS else (8,)
    strides = [8, 16, 32]
    while OBJECT_PER_STRIDE * strides[-1] < objects.longest * image_size and strides[-1] < 128:
        strides.append(2 * strides[-1])
    return tuple(strides)


def _mosaic_prob(model: str, median_object: float, crop_size: int) -> float:
    if median_object > crop_size / 3:  # a tile would cut most objects
        return 0.0
    return 0.5 if model == "centripetalnet" else 1.0  # a cut object has false corners


def _names_both_sides(classes: Sequence[str]) -> bool:
    """Whether classes are told apart by left and right, so that flips would only do harm."""
    names = [name.lower() for name in classes]
    return any("left" in name and name.replace("left", "right") in names for name in names)


def _num_crops(train: Split, image_size: int, crop_size: int) -> float:
    img_sizes = train.img_sizes()
    areas = image_size**2 * img_sizes.min(1) / img_sizes.max(1)
    num_usual_images = np.maximum(areas / USUAL_IMAGE**2, 1).sum()  # a large one counts as several
    root = math.sqrt(num_usual_images * len(np.unique(train.labels)))
    wanted = CROPS_PER_ROOT * max(root, MIN_ROOT)
    affordable = MAX_CPU_PIXELS / (crop_size**2 + CROP_OVERHEAD)
    return min(wanted, affordable)


def _round_up(value: float, step: int) -> int:
    return step * math.ceil(value / step)
