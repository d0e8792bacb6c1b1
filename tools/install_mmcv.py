"""Build mmcv from its PyPI source against the installed torch, and install the wheel.

Uses the standard library alone, so it also runs as a script, before mmdet_ext is installed.
"""

from __future__ import annotations

import argparse
import functools
import hashlib
import importlib.metadata
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

MMCV_VERSION = "2.1.0"  # the newest that mmdet 3.3.0 accepts
SOURCE_SHA256 = "d387bcab66b467479b6660310e23746cfc79c6e57acf04094680adb499a5cd3f"
BUILD_TOOLS = ("setuptools<81", "wheel", "ninja")  # mmcv's setup.py imports pkg_resources
SHARE_THE_FOLDER = ("mmcv", "mmcv-lite", "mmcv-full")
PIP = (sys.executable, "-m", "pip")

# A source file spends nearly all its time on torch's headers, so each folder is compiled as one
# unit. The files below define the same names as others, or leak macros: each line is a further
# unit, in that order.
FURTHER_UNITS = {
    "*.cpp": (),
    "cpu/*.cpp": (
        "roi_align_rotated",
        "bezier_align sparse_reordering",
        "rotated_feature_align psamask",
    ),
    "cuda/*.cu": (
        "points_in_boxes_cuda nms_cuda carafe_naive_cuda bias_act_cuda convex_iou",
        "roiaware_pool3d_cuda nms_quadri_cuda chamfer_distance_cuda correlation_cuda",
        "roipoint_pool3d_cuda nms_rotated_cuda upfirdn2d_kernel stack_ball_query_cuda",
        "box_iou_quadri_cuda filtered_lrelu",
        "iou3d_cuda carafe_cuda voxelization_cuda",
        "min_area_polygons sparse_reordering",
        "sparse_indice sparse_maxpool",
        "sparse_pool_ops_cuda spconv_ops_cuda fused_spconv_ops_cuda",
    ),
}

DESCRIBE_TORCH = """
import json, torch
from os.path import isdir
from torch.utils.cpp_extension import CUDA_HOME
# torch takes the folder above nvcc for the toolkit, which is wrong where nvcc is a wrapper.
toolkit = next((p for p in (CUDA_HOME, "/usr/local/cuda") if isdir(f"{p}/include/crt")), None)
gpus = {"%d.%d" % torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
print(json.dumps([torch.__version__, torch.version.cuda, torch.compiled_with_cxx11_abi(),
                  toolkit, ";".join(sorted(gpus))]))
"""
RUN_AN_OP = """
import torch, mmcv
from mmcv.ops import nms
nms(torch.tensor([[0.0, 0.0, 1.0, 1.0]]), torch.ones(1), 0.5)
print(mmcv.__version__)
"""


class InstallError(Exception):
    """A failure whose message tells the user what to do."""


class Torch(NamedTuple):
    """What a build depends on in the installed torch."""

    version: str
    cuda: str | None
    cxx11_abi: bool
    toolkit: str | None
    gpu_architectures: str


def say(message: str) -> None:
    print(f"mmcv: {message}", flush=True)


def run(command: Sequence[str | Path], env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise InstallError((done.stdout + done.stderr).strip()[-3000:])
    return done.stdout.strip()


def is_installed(distribution: str) -> bool:
    return any(True for _ in importlib.metadata.distributions(name=distribution))


def run_an_op() -> str:
    """The version of the installed mmcv, once one of its compiled ops has run."""
    return run([sys.executable, "-c", RUN_AN_OP]).splitlines()[-1]


@functools.cache
def describe_torch() -> Torch:
    if not is_installed("torch"):
        raise InstallError("torch is not installed. First run: pip install torch torchvision")
    return Torch(*json.loads(run([sys.executable, "-c", DESCRIBE_TORCH]).splitlines()[-1]))


def cuda_architectures(torch: Torch, choice: str) -> str:
    """The GPU architectures to compile for, or '' to build the CPU ops alone."""
    if choice == "no":
        return ""
    architectures = os.environ.get("TORCH_CUDA_ARCH_LIST") or torch.gpu_architectures
    if not torch.cuda:
        obstacle = f"torch {torch.version} was built without CUDA"
    elif not (torch.toolkit and Path(torch.toolkit, "bin", "nvcc").exists()):
        obstacle = f"no CUDA toolkit was found (install version {torch.cuda}, or set CUDA_HOME)"
    elif not architectures:
        obstacle = "no GPU is visible (name the one to build for, as in TORCH_CUDA_ARCH_LIST=8.6)"
    else:
        return architectures
    if choice == "yes":
        raise InstallError(f"cannot build the CUDA ops: {obstacle}")
    say(f"leaving out the CUDA ops: {obstacle}")
    return ""


def cache_key(torch: Torch, architectures: str) -> str:
    """A folder name that differs wherever the compiled ops would."""
    parts = (
        f"mmcv{MMCV_VERSION}",
        f"torch{torch.version}",
        f"cuda{torch.cuda}",
        f"abi{torch.cxx11_abi:d}",
        sys.implementation.cache_tag,
        sysconfig.get_platform(),
        "".join(platform.libc_ver()),
        f"sm{architectures}" if architectures else "cpuops",
    )
    return re.sub(r"[^\w.+-]", "_", "-".join(parts))


def check_machine() -> None:
    """Refuse at once what would otherwise fail deep in a compiler's log."""
    if not (3, 10) <= sys.version_info[:2] <= (3, 12):
        raise InstallError(
            f"this is Python {platform.python_version()}, but the build needs 3.10, 3.11 or 3.12. "
            "With make, name one: make PYTHON=python3.12"
        )
    compiler = os.environ.get("CXX", "c++").split()[0]
    if not shutil.which(compiler):
        raise InstallError(f"no C++ compiler named {compiler!r}. Install g++, or set CXX.")
    header = Path(sysconfig.get_path("include"), "Python.h")
    if not header.exists():
        raise InstallError(f"{header} is missing. Install Python's headers (python3-dev).")


def build_environment(tools: Path, architectures: str) -> dict[str, str]:
    """Fetch the build tools into their own folder, so that the user's packages stay as they are."""
    run([*PIP, "install", "--target", tools, *BUILD_TOOLS])
    env = dict(os.environ, MMCV_WITH_OPS="1", FORCE_CUDA="1" if architectures else "0")
    for name, folder in (("PYTHONPATH", tools), ("PATH", tools / "bin")):
        env[name] = os.pathsep.join(filter(None, [str(folder), env.get(name)]))
    env.setdefault("MAX_JOBS", str(min(os.cpu_count() or 1, 4)))  # a unit takes up to 4 GB
    if architectures:
        env.update(TORCH_CUDA_ARCH_LIST=architectures, CUDA_HOME=str(describe_torch().toolkit))
        # A toolkit may be nvcc alone. torch's own dependencies bring the other CUDA headers.
        headers = Path(sysconfig.get_path("purelib")).glob("nvidia/*/include")
        paths = [env.get("CPLUS_INCLUDE_PATH"), *map(str, headers)]  # searched after the toolkit's
        env["CPLUS_INCLUDE_PATH"] = os.pathsep.join(filter(None, paths))
    else:
        env["CUDA_VISIBLE_DEVICES"] = ""  # mmcv builds for CUDA whenever it sees a GPU
    return env


def fetch_source(folder: Path, env: dict[str, str]) -> Path:
    flags = ["--no-deps", "--no-build-isolation", "--no-binary", "mmcv", "--dest", str(folder)]
    run([*PIP, "download", *flags, f"mmcv=={MMCV_VERSION}"], env)
    archive = folder / f"mmcv-{MMCV_VERSION}.tar.gz"
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    if digest != SOURCE_SHA256:
        raise InstallError(f"{archive.name} has SHA-256 {digest}, but PyPI's has {SOURCE_SHA256}")
    shutil.unpack_archive(archive, folder)
    return folder / f"mmcv-{MMCV_VERSION}"


def merge_sources(sources: Path) -> None:
    """Replace each folder's source files by a few units that include them."""
    for pattern, further in FURTHER_UNITS.items():
        files = {path.stem: path for path in sorted(sources.glob(pattern))}
        units = [[files.pop(stem) for stem in line.split()] for line in further]
        for number, unit in enumerate([list(files.values()), *units]):
            parts = [path.rename(path.with_suffix(".inc")) for path in unit]
            text = "".join(f'#include "{part.name}"\n' for part in parts)
            unit[0].with_stem(f"unit{number}").write_text(text)


def use_torchs_standard(setup: Path) -> None:
    """Drop mmcv's C++17 flags: given none, torch adds the standard that its headers need."""
    text = setup.read_text(encoding="utf-8")
    text = text.replace("['nvcc'] += ['-std=c++17']", "['nvcc'] += []")
    text = text.replace("['-std=c++17']", "['-g0']")  # debug symbols would double the time
    setup.write_text(text, encoding="utf-8")


def compile_wheel(source: Path, env: dict[str, str], log: Path) -> Path:
    patterns = ["*.cpp", "cpu/*.cpp"] + (["cuda/*.c[up]*"] if env["FORCE_CUDA"] == "1" else [])
    total = sum(len(list(source.glob(f"mmcv/ops/csrc/pytorch/{p}"))) for p in patterns)
    command = [*PIP, "wheel", "-v", "--no-deps", "--no-build-isolation", "--wheel-dir", "dist", "."]
    start = time.monotonic()
    with log.open("w") as output:
        build = subprocess.Popen(command, cwd=source, env=env, stdout=output, stderr=output)
        while build.poll() is None:
            done = len(list(source.glob("build/**/*.o")))
            say(f"compiled {done} of {total} units, {time.monotonic() - start:.0f} s")
            try:
                build.wait(timeout=10)
            except subprocess.TimeoutExpired:
                continue
    if build.returncode:
        lines = log.read_text(errors="replace").splitlines()
        errors = "\n".join([line[:300] for line in lines if "error:" in line.lower()][:10])
        raise InstallError(f"the build failed:\n{errors}\nThe whole log is {log}")
    return next(source.glob("dist/*.whl"))


def build_into(cache: Path, architectures: str) -> Path:
    check_machine()
    cache.mkdir(parents=True, exist_ok=True)
    # Beside the cache, so that the wheel arrives there by a rename: whole or not at all.
    with tempfile.TemporaryDirectory(dir=cache) as name:
        say(f"fetching the source of {MMCV_VERSION} and its build tools")
        env = build_environment(Path(name, "tools"), architectures)
        source = fetch_source(Path(name), env)
        merge_sources(source / "mmcv/ops/csrc/pytorch")
        use_torchs_standard(source / "setup.py")
        wheel = compile_wheel(source, env, cache / "build.log")
        return wheel.replace(cache / wheel.name)


def mend_opencv() -> None:
    """mmengine asks for the desktop build of OpenCV, which does not import on a bare server."""
    try:
        run([sys.executable, "-c", "import cv2"])
    except InstallError as error:
        if is_installed("opencv-python") and "cannot open shared object file" in str(error):
            say("OpenCV lacks a desktop library; installing its headless build over it")
            headless = f"opencv-python-headless=={importlib.metadata.version('opencv-python')}"
            run([*PIP, "install", "--force-reinstall", "--no-deps", headless])


def install(cache_root: Path, cuda: str, force: bool) -> None:
    mend_opencv()
    if not force:
        try:
            say(f"{run_an_op()} is installed and works; nothing to do")
            return
        except InstallError:
            say("no working mmcv is installed")
    if is_installed("onedl-mmcv"):
        raise InstallError(
            "this environment uses the fork onedl-mmcv, which mmcv would overwrite. "
            "Reinstall the fork, or remove it first: pip uninstall onedl-mmcv"
        )
    torch = describe_torch()
    architectures = cuda_architectures(torch, cuda)
    cache = cache_root.resolve() / cache_key(torch, architectures)
    wheel = next(cache.glob("*.whl"), None) or build_into(cache, architectures)
    say(f"installing {wheel}")
    run([*PIP, "uninstall", "--yes", *SHARE_THE_FOLDER])
    run([*PIP, "install", wheel])
    mend_opencv()
    ops = f"CPU and CUDA ({architectures})" if architectures else "CPU"
    say(f"{run_an_op()} works with torch {torch.version}, with {ops} ops")


def main(argv: Sequence[str] | None = None) -> None:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--cuda",
        choices=("auto", "yes", "no"),
        default="auto",
        help="build the CUDA ops; auto does where there is a toolkit, and a GPU or "
        "TORCH_CUDA_ARCH_LIST (default: auto)",
    )
    parser.add_argument("--force", action="store_true", help="replace a working mmcv too")
    parser.add_argument(
        "--cache-dir",
        type=Path,
        default=user_cache / "mmdet_ext",
        help="where built wheels are kept (default: %(default)s)",
    )
    parser.add_argument(
        "--check", action="store_true", help="only check Python and the compiler, then stop"
    )
    args = parser.parse_args(argv)
    try:
        if args.check:
            check_machine()
        else:
            install(args.cache_dir, args.cuda, args.force)
    except (InstallError, OSError) as error:
        sys.exit(f"mmcv: {error}")


if __name__ == "__main__":
    main()
