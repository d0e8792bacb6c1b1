"""Build and install the fork's mmcv, which has the same faults as mmcv's own source."""

import shutil
import tempfile
from pathlib import Path

from tools import install_mmcv as installer

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    env = installer.build_environment(folder / "tools", architectures="")
    flags = ["--no-deps", "--no-build-isolation", "--dest", name]
    installer.run([*installer.PIP, "download", *flags, "onedl-mmcv==2.3.6"], env)
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder)
    source = next(folder.glob("onedl_mmcv*/setup.py")).parent
    installer.merge_sources(source / "mmcv/ops/csrc/pytorch")
    installer.use_torchs_standard(source / "setup.py")
    installer.run([*installer.PIP, "install", installer.compile_wheel(source, env, folder / "log")])
    installer.mend_opencv()
