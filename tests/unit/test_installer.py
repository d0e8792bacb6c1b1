"""The installer's decisions. `make setup` runs the build itself."""

import subprocess
import sys
from pathlib import Path

import pytest

from tools import install_mmcv as installer

TORCH = installer.Torch("2.14.1", "13.0", True, None, "")


def test_the_command_leaves_a_working_mmcv_alone(tmp_path):
    command = Path(sys.executable).with_name("mmdet-ext-install-mmcv")
    output = subprocess.check_output([command, "--cache-dir", tmp_path], text=True)
    assert "nothing to do" in output
    assert not list(tmp_path.iterdir())


def test_cuda_ops_need_a_toolkit_and_an_architecture(tmp_path, monkeypatch):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").touch()
    ready = TORCH._replace(toolkit=str(tmp_path), gpu_architectures="8.6")
    assert installer.cuda_architectures(ready, "auto") == "8.6"
    assert installer.cuda_architectures(ready, "no") == ""
    for lack, cause in [
        (dict(cuda=None), "built without CUDA"),
        (dict(toolkit=None), "no CUDA toolkit"),
        (dict(gpu_architectures=""), "no GPU is visible"),
    ]:
        assert installer.cuda_architectures(ready._replace(**lack), "auto") == ""
        with pytest.raises(installer.InstallError, match=cause):
            installer.cuda_architectures(ready._replace(**lack), "yes")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")
    assert installer.cuda_architectures(ready._replace(gpu_architectures=""), "auto") == "9.0"


def test_builds_that_differ_have_their_own_cache():
    torches = [TORCH, TORCH._replace(version="2.13.0"), TORCH._replace(cuda=None)]
    keys = {installer.cache_key(torch, sm) for torch in torches for sm in ("", "8.6", "8.6;9.0")}
    assert len(keys) == 9
    assert all(sys.implementation.cache_tag in key for key in keys)


def test_a_missing_compiler_is_named(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(SystemExit, match="no-such-compiler"):
        installer.main(["--check"])
