"""The threshold, the confusions and the worst images, on detections whose fate is known."""

import numpy as np
import pytest
import torch

from mmdet_ext.data.records import Image
from mmdet_ext.evaluation.matching import match_image
from mmdet_ext.evaluation.report import summarize
from mmdet_ext.evaluation.truth import ImageTruth
from mmdet_ext.viz.evaluation import draw_confusion, draw_pr_curves

CAT, DOG, FOX = range(3)


def bbox(place):
    return [20.0 * place, 0, 20 * place + 10, 10]


def evaluation_of(images, classes=("cat", "dog", "fox")):
    """An object is (place, label, is a crowd), and a detection (place, label, score)."""
    truths = []
    matches = []
    for ind, (objects, detections) in enumerate(images):
        truth = ImageTruth(
            image=Image(f"{ind}.png", f"{ind}.png", 200, 10),
            bboxes=np.array([bbox(place) for place, _, _ in objects]).reshape(-1, 4),
            labels=np.array([label for _, label, _ in objects], int),
            crowd=np.array([crowd for _, _, crowd in objects], bool),
            areas=np.full(len(objects), 100.0),
            masks=np.full(len(objects), None),
        )
        found = dict(
            bboxes=torch.tensor([bbox(place) for place, _, _ in detections]).view(-1, 4),
            labels=torch.tensor([label for _, label, _ in detections]).long(),
            scores=torch.tensor([score for _, _, score in detections]),
        )
        truths.append(truth)
        matches.append(match_image(ind, truth, found, "bbox"))
    return summarize(truths, matches, [], classes, default_score=0.3)


def test_each_kind_of_error_has_its_cell():
    objects = [(0, CAT, False), (1, CAT, False), (2, DOG, False), (3, DOG, True), (5, CAT, False)]
    detections = [
        (1, DOG, 0.9),  # a cat taken for a dog
        (3, DOG, 0.9),  # on a crowd
        (4, DOG, 0.9),  # on nothing
        (0, CAT, 0.8),
        (0, CAT, 0.7),  # a second time
        (5, CAT, 0.6),
        (6, FOX, 0.2),  # below the best threshold
    ]
    evaluation = evaluation_of(
        [([(0, DOG, False)], [(0, DOG, 0.9)]), (objects, detections), ([], [])]
    )
    assert evaluation.confusion == [[2, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0], [1, 1, 0, 0]]
    assert evaluation.best.score == pytest.approx(0.4, abs=0.002)  # midway between 0.2 and 0.6
    assert (evaluation.best.precision, evaluation.best.recall) == (3 / 6, 3 / 5)
    cat, dog, fox = evaluation.classes
    assert (cat.precision, cat.recall, dog.precision, dog.recall) == (2 / 3, 2 / 3, 1 / 3, 1 / 2)
    assert (fox.ap, fox.precision, fox.recall, fox.num_objects) == (None, None, None, 0)
    (worst,) = evaluation.worst_images
    assert (worst.path, worst.num_missed, worst.num_false) == ("1.png", 2, 3)


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_has_a_better_f1_than_the_best(seed):
    generator = np.random.default_rng(seed)
    scores = generator.integers(1, 100, 30) / 100
    is_true = generator.random(30) < scores
    objects = [(place, CAT, False) for place in [*np.flatnonzero(is_true), 40, 41]]
    evaluation = evaluation_of([(objects, [(i, CAT, float(s)) for i, s in enumerate(scores)])])

    def f1(least):
        return 2 * is_true[scores >= least].sum() / ((scores >= least).sum() + len(objects))

    assert evaluation.best.f1 == pytest.approx(max(map(f1, scores)))
    assert evaluation.best.f1 == pytest.approx(f1(evaluation.best.score))
    assert evaluation.at_default.f1 == pytest.approx(f1(0.3))


def test_a_model_that_finds_nothing_keeps_its_threshold():
    evaluation = evaluation_of([([(0, CAT, False)], [])])
    assert (evaluation.ap, evaluation.best.score, evaluation.best.f1) == (0, 0.3, 0)


def test_the_pictures_of_many_classes_name_the_worst_and_take_any_name(tmp_path):
    classes = [f"_class ${label}^$" for label in range(100)]
    objects = [(label, label, False) for label in range(100)]
    evaluation = evaluation_of([(objects, [(label, label, 0.9) for label in range(99)])], classes)
    curves = draw_pr_curves(evaluation)
    curves.savefig(tmp_path / "curves.png")
    assert curves.axes[0].get_legend().get_texts()[-1].get_text() == "_class $99^$ 0.000"
    confusion = draw_confusion(evaluation)
    confusion.savefig(tmp_path / "confusion.png")
    rows = [text.get_text() for text in confusion.axes[0].get_yticklabels()]
    assert len(rows) == 31 and "_class $99^$" in rows
