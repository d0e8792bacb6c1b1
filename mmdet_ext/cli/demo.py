"""Train a detector on generated shapes through `mim train`, evaluate it and draw what it finds."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from mmengine import Config

from mmdet_ext.cli.predict import save_picture
from mmdet_ext.data.shapes import CLASSES, write_shapes
from mmdet_ext.engine.run_files import run_checkpoint
from mmdet_ext.predict import Detector

NUM_PICTURES = 6


def train(config: Path, run: Path) -> dict[str, float]:
    """Train, and return the metrics of the last evaluation."""
    command = [sys.executable, "-m", "mim", "train", "mmdet", str(config), "--work-dir", str(run)]
    if subprocess.run(command, check=False).returncode != 0:
        sys.exit("Training failed; its messages are above.")
    scalars = max(run.glob("*/vis_data/scalars.json"))
    return json.loads(scalars.read_text().splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="one of configs/*/*_demo.py")
    config = parser.parse_args().config
    if not config.is_file():
        models = sorted(path.parent.name for path in config.parent.parent.glob("*/*_demo.py"))
        parser.error(f"there is no {config}. The models with a demo are: {', '.join(models)}")

    data = Path(Config.fromfile(config).source)
    write_shapes(data)
    run = data.parent / f"{config.stem}_{time.strftime('%Y%m%d_%H%M%S')}"
    metrics = train(config, run)
    detector = Detector(run)
    (run / "pictures").mkdir()
    for prediction in detector(sorted(data.glob("images/val_*"))[:NUM_PICTURES]):
        save_picture(prediction, CLASSES, run / "pictures" / Path(prediction.path).name)
    print(
        f"\nAP {metrics['coco/bbox_mAP']:.3f}, AP50 {metrics['coco/bbox_mAP_50']:.3f}\n"
        f"Data:       {data.resolve()}\n"
        f"Checkpoint: {run_checkpoint(run).resolve()}\n"
        f"Pictures:   {(run / 'pictures').resolve()}"
    )


if __name__ == "__main__":
    main()
