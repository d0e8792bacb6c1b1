"""The demo, and `mim test` and `--resume` from what it leaves."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow
CONFIG = ROOT / "configs/atss/atss_demo.py"


def run(folder, *command):
    done = subprocess.run(
        [sys.executable, "-m", *map(str, command)], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    output = run(folder, "mmdet_ext.cli.demo", CONFIG)
    return folder, output, re.search(r"Checkpoint: (.+)", output)[1]


def test_the_demo_learns_and_draws(demo):
    folder, output, _ = demo
    assert float(re.search(r"AP50 ([\d.]+)", output)[1]) >= 0.9
    assert len(output.splitlines()) < 40
    assert len(list(folder.glob("work_dirs/demo/*/pictures/*.png"))) == 6


@pytest.mark.parametrize("model", ["retinanet", "fcos", "centripetalnet"])
def test_the_other_demos_learn(tmp_path, model):
    output = run(tmp_path, "mmdet_ext.cli.demo", ROOT / f"configs/{model}/{model}_demo.py")
    assert float(re.search(r"AP50 ([\d.]+)", output)[1]) >= 0.9


def test_mim_test_gives_the_same_ap(demo):
    folder, output, checkpoint = demo
    tested = run(folder, "mim", "test", "mmdet", CONFIG, "--checkpoint", checkpoint)
    pattern = r"coco/bbox_mAP.+bbox_mAP_l: \S+"
    assert re.findall(pattern, tested) == re.findall(pattern, output)[-1:] != []


def test_resume_goes_on(demo):
    folder, _, checkpoint = demo
    earlier = checkpoint.replace("epoch_10", "epoch_9")
    output = run(folder, "mim", "train", "mmdet", CONFIG, "--resume", earlier)
    assert re.findall(r"Epoch\(train\) +\[(\d+)\]", output) == ["10"]
