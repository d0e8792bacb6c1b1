"""`examples/end_to_end.py` on generated shapes."""

import re
import runpy
from pathlib import Path

import pytest

from mmdet_ext.data.shapes import write_shapes
from tests.support import ROOT


@pytest.mark.slow
def test_a_folder_becomes_one_file_that_finds_objects_everywhere(project, monkeypatch, capsys):
    write_shapes(Path("shapes"), train=60, val=9)
    monkeypatch.setattr("sys.argv", ["end_to_end.py", "shapes", "out", "--epochs", "6"])
    runpy.run_path(str(ROOT / "examples/end_to_end.py"), run_name="__main__")
    printed = re.findall(r"^((?:AP50|F1) [\w ]+): (\S+)$", capsys.readouterr().out, re.MULTILINE)
    figures = {name: float(figure) for name, figure in printed}
    assert len(figures) == 5 and min(figures.values()) >= 0.9, figures
    assert figures["F1 in ONNX Runtime"] == pytest.approx(figures["F1 on arrays"], abs=0.03)
    left = {path.name for path in (project / "out").iterdir()}
    assert left == {"evaluations", "model.onnx", "model.safetensors", "mosaic.jpg", "val.mp4"}
