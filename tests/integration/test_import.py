"""Importing the plugin in a new process, on working and broken stacks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import mmcv
import pytest

from mmdet_ext.data.shapes import write_shapes
from mmdet_ext.stack import StackError, require_stack
from tests.support import ROOT


def python(code, path=""):
    env = dict(os.environ, PYTHONPATH=os.pathsep.join([str(path), str(ROOT)]))
    return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)


@pytest.mark.parametrize("command", ["--help", "train --help", "check {folder}"])
def test_the_command_helps_and_checks_without_torch(tmp_path, command):
    write_shapes(tmp_path / "shapes", 4, 2)
    arguments = [word.format(folder=tmp_path / "shapes") for word in command.split()]
    done = python(
        "import atexit, sys, tools.launch\n"
        "heavy = {'torch', 'mmengine', 'matplotlib', 'scipy'}\n"
        "atexit.register(lambda: print(sorted(heavy & set(sys.modules))))\n"
        f"sys.argv[1:] = {arguments!r}\n"
        "tools.launch.main()"
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == "[]"


def test_the_plugin_and_its_nms_add_no_heavy_module_to_mmdets():
    done = python(
        "import sys, mmdet.models\n"
        "before = set(sys.modules)\n"
        "import mmdet_ext\n"
        "mmdet_ext.Detector\n"
        "import torch\n"
        "mmdet_ext.models.nms.hard_nms(torch.rand(2, 4), torch.rand(2), 0.5, 1)\n"
        "heavy = {'torchvision', 'torch._dynamo', 'sympy', 'timm', 'huggingface_hub', 'onnx'}\n"
        "print(sorted(heavy & (set(sys.modules) - before)))"
    )
    assert done.stdout.splitlines()[-1:] == ["[]"], done.stderr


def test_a_torchvision_for_another_torch_is_named(tmp_path, monkeypatch):
    (tmp_path / "torchvision.py").write_text("raise RuntimeError('no operator torchvision::nms')")
    (metadata := tmp_path / "torchvision-0.2.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: torchvision\nVersion: 0.2.0\nRequires-Dist: torch==1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchvision", raising=False)
    with pytest.raises(StackError, match=r"torchvision 0\.2\.0 does not fit torch .* pip install"):
        require_stack()


@pytest.mark.slow
def test_our_classes_are_built_if_it_is_imported_first_and_twice():
    done = python(
        "import sys, mmdet_ext\n"
        "for name in [n for n in sys.modules if n.startswith('mmdet_ext')]: del sys.modules[name]\n"
        "import mmdet_ext, mmdet.models, mmdet.utils\n"
        "mmdet.utils.register_all_modules()\n"
        "print(type(mmdet.registry.TASK_UTILS.build(dict(type='ATSSAssigner', topk=9))))\n"
        "print(mmdet.models.task_modules.ATSSAssigner)"
    )
    assert "replaces mmdet's ATSS, ATSSAssigner, " in done.stdout, done.stderr
    built, stock = done.stdout.splitlines()[-2:]
    assert "'mmdet_ext.models." in built
    assert "'mmdet.models." in stock


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("absent", "mmcv is not installed"),
        ("lite", "no compiled ops"),
        ("other torch", "built for another torch"),
        ("too new", "mmdet refuses this version"),
        ("mmdet 2", "mmdet 2.28.2 is installed"),
    ],
)
def test_a_broken_stack_gets_one_message_with_cause_and_command(tmp_path, fault, cause):
    copy, installed = tmp_path / "mmcv", Path(mmcv.__file__).parent
    shutil.copytree(installed, copy, ignore=shutil.ignore_patterns("_ext*", "csrc"))
    if fault == "other torch":  # a library that the loader rejects, as it does a stale one
        (copy / next(installed.glob("_ext*")).name).write_bytes(b"\0" * 100)
    if fault == "too new":
        with (copy / "__init__.py").open("a") as file:
            file.write("__version__ = '9.0.0'\n")
    if fault == "mmdet 2":
        (tmp_path / "mmdet-2.28.2.dist-info").mkdir()
        (tmp_path / "mmdet-2.28.2.dist-info/METADATA").write_text("Name: mmdet\nVersion: 2.28.2")
    hide = "import sys; sys.modules['mmcv'] = None\n" if fault == "absent" else ""
    (tmp_path / "config.py").write_text("custom_imports = dict(imports=['mmdet_ext'])")
    load = f"import mmengine; mmengine.Config.fromfile({str(tmp_path / 'config.py')!r})"
    errors = python(hide + load, tmp_path).stderr
    assert errors.count("Traceback") == 1
    assert cause in errors.splitlines()[-1]
    assert "mmdet-ext-install-mmcv" in errors.splitlines()[-1]
