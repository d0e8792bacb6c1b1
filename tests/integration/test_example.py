"""The example project, and inheriting from a shipped config."""

import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mmengine import Config

import mmdet_ext
from tests.commands import cli
from tests.support import ROOT


@pytest.mark.slow
def test_one_line_puts_the_example_on_our_head(project):
    shutil.copytree(ROOT / "examples/my_project", project, dirs_exist_ok=True)
    few = ["--cfg-options", "train_dataloader.dataset.indices=4"]
    for name in ("stock", "fast"):
        command = [sys.executable, "-m", "mim", "train", "mmdet", f"{name}.py", *few]
        output = subprocess.check_output(command, text=True)
        assert bool(re.search("replaces mmdet's .*CentripetalHead", output)) == (name == "fast")
        assert math.isfinite(float(re.search(r" loss: (\S+)", output)[1]))
        assert "Epoch(val) [1][4/4]" in output
    # Some of these boxes pass the image's edge, where stock leaves them.
    assert re.search(r"^0 of [1-9]\d* detections differ", cli("compare", "stock.py"), re.MULTILINE)


def test_a_config_inherits_from_a_shipped_one(project):
    base = '__import__("mmdet_ext").config_path("atss/atss_r18_fpn_bccd.py")'
    Path("mine.py").write_text(f"_base_ = {base}\ntrain_cfg = dict(max_epochs=1)")
    config = Config.fromfile("mine.py")
    assert (config.model.bbox_head.num_classes, config.train_cfg.max_epochs) == (3, 1)
    with pytest.raises(FileNotFoundError, match=r"ships no config 'nope\.py'"):
        mmdet_ext.config_path("nope.py")
