import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (ROOT / "mmdet_ext/__init__.py").read_text())[0]

setup(
    name="mmdet_ext",
    version=VERSION,
    description="Fast ATSS and CentripetalNet for MMDetection",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[
        *find_packages(include=["mmdet_ext", "mmdet_ext.*"]),
        "mmdet_ext_tools",
        "mmdet_ext.configs",
    ],
    package_dir={"mmdet_ext_tools": "tools", "mmdet_ext.configs": "configs"},
    package_data={"mmdet_ext.configs": ["**/*.py"]},
    # torch and the mm packages are an extra, so that installing the plugin changes no stack.
    install_requires=[
        "click",
        "huggingface_hub",
        "msgspec",
        "pillow",
        "pyyaml",
        "rich",
        "safetensors",
    ],
    extras_require={
        "stack": [
            "torch>=2.1",
            "torchvision>=0.16",
            "timm>=1.0.9",  # the backbones of `mmdet-ext train`; here, since it needs torch
            "mmdet==3.3.0",
            "mmengine>=0.10.7,<0.11",
            "openmim>=0.3.9",
            "opendatalab<0.0.10",  # later ones pull in openxlab, which downgrades torch
            "setuptools<81",  # mim and mmengine import pkg_resources
        ],
        "onnx": ["onnx", "onnxruntime"],
        "dev": [
            "build",
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-xdist",
            "ruff",
            "supervision",
            "types-PyYAML",
        ],
    },
    entry_points={
        "console_scripts": [
            "mmdet-ext = mmdet_ext_tools.launch:main",
            "mmdet-ext-install-mmcv = mmdet_ext_tools.install_mmcv:main",
        ],
    },
)
