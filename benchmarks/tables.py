"""The tables of the README and the docs, made from the recorded results."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.recorded import Row, read_rows, result_file, result_files

WHOLE_STEP = "The whole step"
WHOLE_COMMAND = "The whole command"
PART = "A part"
RATIO = "Times faster"

RowName = tuple[str, str]  # a benchmark, and one of its rows


class Line(NamedTuple):
    """A line of a table, and the recorded rows that it shows."""

    cells: Sequence[str]
    rows: Sequence[Row]


def _whole_steps(model: str) -> tuple[RowName, RowName]:
    case = f"{model}, ResNet-50; 2 x 800 x 1,333"
    return ("whole", f"{case}: training"), ("whole", f"{case}: prediction")


RETINANET_TRAINING, RETINANET_PREDICTION = _whole_steps("RetinaNet")
FCOS_TRAINING, FCOS_PREDICTION = _whole_steps("FCOS")
ATSS_TRAINING, ATSS_PREDICTION = _whole_steps("ATSS")
CORNER_TRAINING = ("corner", "Whole Hourglass-104: training step")
CORNER_PREDICTION = ("corner", "Whole Hourglass-104: predict")
ASSIGNER_ON_COCO = ("assigner", "COCO's mix")
ASSIGNER_ON_TREES = ("assigner", "574 tree crowns")

# The work, whether it is a part or the whole, and its rows of training and of prediction.
HEADLINE_SPEED: tuple[tuple[str, str, RowName, RowName | None], ...] = (
    ("RetinaNet on ResNet-50", WHOLE_STEP, RETINANET_TRAINING, RETINANET_PREDICTION),
    ("FCOS on ResNet-50", WHOLE_STEP, FCOS_TRAINING, FCOS_PREDICTION),
    ("ATSS on ResNet-50", WHOLE_STEP, ATSS_TRAINING, ATSS_PREDICTION),
    ("CentripetalNet on Hourglass-104", WHOLE_STEP, CORNER_TRAINING, CORNER_PREDICTION),
    ("`ATSSAssigner.assign`, on COCO's mix of boxes", PART, ASSIGNER_ON_COCO, None),
    ("`ATSSAssigner.assign`, on 574 boxes", PART, ASSIGNER_ON_TREES, None),
    (
        "`ATSSHead`'s loss and decoding, without its layers",
        PART,
        ("dense", "ATSS: targets, loss, backward; COCO's mix"),
        ("dense", "ATSS: decoding, NMS; COCO's mix"),
    ),
    (
        "`CentripetalHead`",
        PART,
        ("corner", "Head: forward, loss, backward"),
        ("corner", "Head: predict, through soft-NMS"),
    ),
)
# The name of each data set, and its row of the accuracy benchmark.
HEADLINE_ACCURACY = (
    ("Blood cells (BCCD)", "bccd"),
    ("Sign language letters", "signs"),
    ("Aquarium photographs", "aquarium"),
    ("Nuclei, with `--masks` (the masks' AP)", "nuclei --masks"),
)
SUMMARY: tuple[tuple[str, str, RowName], ...] = (
    ("Training RetinaNet at COCO's size", WHOLE_STEP, RETINANET_TRAINING),
    ("Training FCOS at COCO's size", WHOLE_STEP, FCOS_TRAINING),
    ("Training ATSS at COCO's size", WHOLE_STEP, ATSS_TRAINING),
    ("Predicting with ATSS at COCO's size", WHOLE_STEP, ATSS_PREDICTION),
    (
        "Training ATSS on one image of 320 x 320",
        WHOLE_STEP,
        ("whole", "ATSS, ResNet-50; 1 x 320 x 320: training"),
    ),
    ("Training CentripetalNet on Hourglass-104", WHOLE_STEP, CORNER_TRAINING),
    ("Predicting with CentripetalNet on Hourglass-104", WHOLE_STEP, CORNER_PREDICTION),
    (
        "A short `mim train` of one of mmdet's ATSS configs",
        WHOLE_COMMAND,
        ("whole", "Stock's LSJ config: mim train"),
    ),
    ("`ATSSAssigner.assign`, on COCO's mix of boxes", PART, ASSIGNER_ON_COCO),
    ("`ATSSAssigner.assign`, on 574 boxes", PART, ASSIGNER_ON_TREES),
)


def all_tables() -> dict[str, str]:
    """The Markdown for each marker's name. A line whose rows are not recorded is left out."""
    of_benchmarks = defaultdict(list)
    for file in result_files():
        of_benchmarks[file.name.partition(".")[0]].append(whole_table(read_rows(file)))
    return {
        "headline-speed": headline_speed(),
        "headline-accuracy": headline_accuracy(),
        "summary": summary(),
        **{name: "\n\n".join(tables) for name, tables in of_benchmarks.items()},
    }


def whole_table(rows: dict[str, Row]) -> str:
    """Every figure of a file."""
    widest_first = sorted((row.figures for row in rows.values()), key=len, reverse=True)
    columns = list(dict.fromkeys(column for figures in widest_first for column in figures))
    lines = [Line([title, *_figures(row, columns)], [row]) for title, row in rows.items()]
    return _markdown(["Work", *columns], lines)


def headline_speed() -> str:
    lines = []
    for work, extent, training_name, prediction_name in HEADLINE_SPEED:
        training = _find(training_name)
        prediction = _find(prediction_name) if prediction_name else None
        if rows := [row for row in (training, prediction) if row]:
            lines.append(Line([work, extent, _ratio(training), _ratio(prediction)], rows))
    header = ["Work", "Part or whole", "Training, times faster", "Prediction, times faster"]
    return _markdown(header, lines)


def headline_accuracy() -> str:
    columns = ["AP", "AP50", "Minutes", "ms an image"]
    lines = []
    for data, title in HEADLINE_ACCURACY:
        if row := _find(("accuracy", title)):
            lines.append(Line([data, *(f"{row.figures[key]:.1f}" for key in columns)], [row]))
    return _markdown(["Data", "AP", "AP50", "Minutes to train", "ms to predict an image"], lines)


def summary() -> str:
    lines = []
    for work, extent, name in SUMMARY:
        if row := _find(name):
            memory = row.figures["Ours, MB"] / row.figures["Stock, MB"]
            lines.append(Line([work, extent, _ratio(row), f"{_two_digits(100 * memory)}%"], [row]))
    return _markdown(["Work", "Part or whole", RATIO, "Memory, of stock's"], lines)


def _find(name: RowName) -> Row | None:
    benchmark, title = name
    return read_rows(result_file(benchmark)).get(title)


def _figures(row: Row, columns: Sequence[str]) -> list[str]:
    return [f"{row.figures[column]:,g}" if column in row.figures else "" for column in columns]


def _ratio(row: Row | None) -> str:
    return f"{_two_digits(row.figures[RATIO])}\N{MULTIPLICATION SIGN}" if row else ""


def _two_digits(value: float) -> str:
    """Such as 0.68, 2.0, 15 or 320."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:#.2g}" if rounded < 10 else f"{rounded:,.0f}"


def _markdown(header: Sequence[str], lines: Iterable[Line]) -> str:
    """A table for each machine, under its name."""
    by_machine = defaultdict(list)
    for line in lines:
        machines = dict.fromkeys(str(row.machine) for row in line.rows)
        by_machine[", and ".join(machines)].append(line.cells)
    tables = []
    for machine, body in by_machine.items():
        cells = [header, ["---"] * len(header), *body]
        tables.append("\n".join([f"{machine}:", "", *(f"| {' | '.join(row)} |" for row in cells)]))
    return "\n\n".join(tables)
