"""What `mmdet-ext evaluate` prints, and `mmdet-ext train` at its end."""

from pathlib import Path

from mmdet_ext.apis.evaluate import EVALUATION_FILE
from mmdet_ext.cli.console import console, print_table
from mmdet_ext.engine.run_record import MODEL_FILE
from mmdet_ext.evaluation.at_threshold import OperatingPoint
from mmdet_ext.evaluation.report import ClassFigures, Evaluation


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the table of classes, the best threshold, and the model's own if that is another."""
    with_masks = evaluation.mask_ap is not None

    def aps(figures: ClassFigures | Evaluation) -> list[float | None]:
        mask_aps = [figures.mask_ap, figures.mask_ap50] if with_masks else []
        return [figures.ap, figures.ap50, *mask_aps]

    best = evaluation.best
    rows = [
        [one.name, one.num_objects, *map(_cell, [*aps(one), one.precision, one.recall])]
        for one in evaluation.classes
    ]
    overall = [*aps(evaluation), best.precision, best.recall]
    rows.append(["(all)", evaluation.num_objects, *map(_cell, overall)])
    mask_titles = ["Mask AP", "Mask AP50"] if with_masks else []
    console.print(f"\n{evaluation.model} on {evaluation.num_images:,} images ({evaluation.split}):")
    print_table(["Class", "Objects", "Box AP", "AP50", *mask_titles, "Precision", "Recall"], rows)

    if best.f1 == 0:
        console.print("No detection is right, so no threshold is the best.")
    else:
        console.print(f"The best threshold is {_describe(best)}")
    if evaluation.at_default.score != best.score:
        console.print(f"The model predicts at {_describe(evaluation.at_default)}")
    for note in evaluation.notes:
        console.print(f"Note: {note}", style="yellow")
    folder = Path(evaluation.folder)
    console.print(f"Evaluation: {folder / EVALUATION_FILE}, pr_curves.png, confusion.png, worst/")
    if (folder / MODEL_FILE).exists():
        console.print(f"Model:      {folder / MODEL_FILE}")


def _cell(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.3f}"


def _describe(point: OperatingPoint) -> str:
    return (
        f"{point.score:g}, with precision {point.precision:.3f}, recall {point.recall:.3f} "
        f"and F1 {point.f1:.3f}."
    )
