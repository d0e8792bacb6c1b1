"""Pictures of detections."""

import numpy as np
import pytest
import torch
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from mmengine.structures import InstanceData

from mmdet_ext.functional.mask_crops import paste_crops
from mmdet_ext.viz import draw_detections, fonts
from mmdet_ext.viz.detections import enlarged

CLASSES = ["cat", "dog"]
CHINESE = ["红色", "蓝色"]
BOX = [40, 50, 120, 130]


def found(bboxes, labels, scores=None):
    bboxes = torch.tensor(bboxes).float().view(-1, 4)
    instances = InstanceData(bboxes=bboxes, labels=torch.tensor(labels).long())
    if scores is not None:
        instances.scores = torch.tensor(scores)
    return instances


def drawn(detections, classes=CLASSES, shape=(150, 200), score_thr=0.0):
    return draw_detections(np.zeros((*shape, 3), np.uint8), detections, classes, score_thr)


@pytest.mark.parametrize("shape", [(150, 200), (1, 1), (4000, 20), (10, 4000)])
def test_a_picture_is_a_copy_of_the_images_size(shape):
    image = np.zeros((*shape, 3), np.uint8)
    picture = draw_detections(image, found([[0, 0, shape[1], shape[0]]], [1], [0.9]), CLASSES)
    assert picture.shape == image.shape
    assert picture.any() and not image.any()


def test_a_small_image_is_enlarged_with_its_boxes_and_masks():
    image = np.zeros((30, 40, 3), np.uint8)
    image[5:10, 8:20] = 255
    detections = found([[8, 5, 20, 10]], [0], [0.9])
    detections.masks = torch.from_numpy(image[None, ..., 0] > 0)
    large, zoomed = enlarged(image, detections, min_side=100)
    assert large.shape == (90, 120, 3)
    assert zoomed.bboxes.tolist() == [[24, 15, 60, 30]]
    assert np.array_equal(paste_crops(zoomed.mask_crops, (90, 120))[0], large[..., 0] > 0)
    assert detections.bboxes.tolist() == [[8, 5, 20, 10]] and "masks" in detections
    assert enlarged(image, detections, min_side=40)[0].shape == image.shape


def test_only_scores_from_the_threshold_on_are_drawn():
    assert drawn(found([BOX], [0], [0.5]), score_thr=0.5).any()
    assert not drawn(found([BOX], [0], [0.49]), score_thr=0.5).any()
    assert not drawn(found([], [], [])).any()


def test_an_object_of_two_classes_is_drawn_as_the_better():
    both = found([[41, 50, 121, 131], BOX], [0, 1], [0.4, 0.9])
    assert np.array_equal(drawn(both), drawn(both[1]))


def test_no_caption_covers_a_better_one():
    both = found([[45, 52, 70, 80], BOX], [0, 1], [0.4, 0.9])
    assert np.array_equal(drawn(both)[:50], drawn(both[1])[:50])
    assert not np.array_equal(drawn(both), drawn(both[1]))


def test_no_caption_hides_a_small_object():
    both = found([BOX, [50, 38, 60, 48]], [0, 1], [0.9, 0.4])
    assert not drawn(both)[40:46, 52:58].any()


def test_ground_truth_is_named_without_a_score():
    caption_widths = [drawn(found([BOX], [0], s))[:49].any((0, 2)).sum() for s in (None, [0.9])]
    assert 0 < caption_widths[0] < caption_widths[1]


def test_a_mask_tints_its_own_pixels():
    plain = found([BOX], [0], [0.9])
    masked = plain.clone()
    masked.masks = torch.zeros(1, 150, 200, dtype=torch.bool)
    masked.masks[0, 60:100, 70:90] = True
    assert np.array_equal((drawn(masked) != drawn(plain)).any(2), masked.masks[0].numpy())


@pytest.fixture
def installed_fonts(monkeypatch):
    files = []
    monkeypatch.setattr(fonts, "_installed_fonts", lambda: files)
    fonts.lettering.cache_clear()
    yield files
    fonts.lettering.cache_clear()


def write_font(file, letters):
    """Each letter is a triangle of its own width."""
    glyphs = {}
    for ind, name in enumerate([".notdef", *(f"letter{ord(letter)}" for letter in letters)]):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        pen.lineTo((0, 800))
        pen.lineTo((200 + 200 * ind, 0))
        pen.closePath()
        glyphs[name] = pen.glyph()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap({ord(letter): f"letter{ord(letter)}" for letter in letters})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable(dict(familyName="Triangles", styleName="Regular"))
    builder.setupPost()
    builder.save(file)
    return str(file)


def test_a_name_is_written_in_an_installed_font_that_has_its_letters(installed_fonts, tmp_path):
    (tmp_path / "damaged.ttf").write_text("no font")
    installed_fonts.append(str(tmp_path / "damaged.ttf"))
    installed_fonts.append(write_font(tmp_path / "some.ttf", "色"))
    installed_fonts.append(write_font(tmp_path / "all.ttf", "红蓝色"))
    assert fonts.lettering(CHINESE[0], 0) == (CHINESE[0], installed_fonts[2])
    one = found([BOX], [0], [0.9])
    assert not np.array_equal(drawn(one, CHINESE), drawn(one, CHINESE[::-1]))


def test_without_such_a_font_a_class_goes_by_its_label(installed_fonts):
    one = found([BOX], [1], [0.9])
    assert np.array_equal(drawn(one, CHINESE), drawn(one, ["class 0", "class 1"]))


def test_a_few_objects_all_get_captions_in_a_small_image():
    bboxes = [[0, top, 60, top + 14] for top in (14, 45, 76)]
    picture = drawn(found(bboxes, [0, 1, 0], [0.9, 0.8, 0.7]), shape=(90, 90))
    assert all(picture[y1 - 5].any() for _, y1, _, _ in bboxes)
