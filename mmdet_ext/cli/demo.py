"""Train a detector on generated shapes through `mim train`, evaluate it and draw what it finds."""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE, STDOUT

from mmengine import Config

from mmdet_ext.apis.evaluate import ScoredSplit, save_samples
from mmdet_ext.apis.run_data import read_split
from mmdet_ext.cli.console import hide_stack_warnings
from mmdet_ext.data.shapes import write_shapes
from mmdet_ext.new_names import new_folder
from mmdet_ext.predict import Detector

DEMO_FOLDER = "work_dirs/demo"


def provide_shapes(data: Path) -> None:
    """Generate the data, unless something is there: that is then used as it is."""
    if data.exists():
        return
    data.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data.parent) as folder:
        draft = Path(folder, data.name)
        write_shapes(draft)
        draft.rename(data)


def mim_train(config: Path, run: Path) -> None:
    """Show the lines that tell of progress, and all of them only if it fails."""
    arguments = ["mim", "train", "mmdet", str(config), "--work-dir", str(run)]
    print(f"Running {shlex.join(arguments)}", flush=True)
    lines = []
    with subprocess.Popen(
        [sys.executable, "-m", *arguments], stdout=PIPE, stderr=STDOUT, text=True, errors="replace"
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if "Epoch(" in line:
                print(line, end="", flush=True)
    if process.returncode != 0:
        sys.exit(f"{''.join(lines)}Training failed; its messages are above.")


def main() -> None:
    hide_stack_warnings()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="one of configs/*/*_demo.py")
    config = parser.parse_args().config
    if not config.is_file():
        models = sorted(path.parent.name for path in config.parent.parent.glob("*/*_demo.py"))
        parser.error(f"there is no {config}. The models with a demo are: {', '.join(models)}")

    data = Path(Config.fromfile(config).source)
    provide_shapes(data)
    run = new_folder(DEMO_FOLDER, f"{config.stem}_{time.strftime('%Y%m%d_%H%M%S')}")
    mim_train(config, run)

    detector = Detector(run)
    val = read_split(detector.trained.config.val_dataloader)
    evaluation = ScoredSplit(detector, val).evaluation
    save_samples(detector, val, evaluation.best.score, run / "pictures", suffix=".png")
    print(
        f"\nAP {evaluation.ap:.3f}, AP50 {evaluation.ap50:.3f}\n"
        f"Data:       {data.resolve()}\n"
        f"Checkpoint: {Path(evaluation.model).resolve()}\n"
        f"Pictures:   {(run / 'pictures').resolve()}"
    )


if __name__ == "__main__":
    main()
