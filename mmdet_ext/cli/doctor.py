"""`mmdet-ext doctor`: versions, device and ops, with the command that mends each fault."""

import importlib.util
import platform
import shutil

import mmdet_ext
from mmdet_ext.cli.console import console, print_table
from mmdet_ext.stack import INSTALLER, StackError, installed_version, require_imports

PACKAGES = ("mmdet_ext", "torch", "torchvision", "mmengine", "mmcv", "mmdet", "openmim")
FAULT_IF_MISSING = {
    "mim": "`mim train` is missing. Run: pip install openmim 'opendatalab<0.0.10'",
    "pkg_resources": "mim and mmdet:: bases need pkg_resources. Run: pip install 'setuptools<81'",
    "timm": "`mmdet-ext train` needs timm for its backbones. Run: pip install timm",
}


def _device_faults() -> list[str]:
    """Print the device and try the compiled operators on it. Returns what is wrong."""
    import mmcv.ops
    import torch
    import torchvision

    from mmdet_ext.analysis.timing import device_name

    device = "cuda" if torch.cuda.is_available() else "cpu"
    console.print(f"Device: {device_name(device)}")
    faults = []
    if device == "cpu" and shutil.which("nvidia-smi") and not torch.version.cuda:
        faults.append(
            "There is an NVIDIA driver, but torch has no CUDA. "
            "Run: pip install --force-reinstall torch torchvision"
        )
    remedies = {
        torchvision: f"pip install --force-reinstall torch=={torch.__version__} torchvision",
        mmcv: f"{INSTALLER} --force --cuda yes",
    }
    bboxes = torch.tensor([[0.0, 0.0, 1.0, 1.0]], device=device)
    scores = torch.ones(1, device=device)
    for package, remedy in remedies.items():
        name = package.__name__
        try:
            package.ops.nms(bboxes, scores, iou_threshold=0.5)
        except RuntimeError as error:
            faults.append(f"{name}'s ops fail on {device} ({str(error)[:100]}). Run: {remedy}")
        else:
            console.print(f"{name}'s ops run on {device}.")
    return faults


def doctor() -> bool:
    """Print the report, and return whether all is well."""
    versions = [(name, installed_version(name) or "not installed") for name in PACKAGES]
    print_table(["Package", "Version"], [("Python", platform.python_version()), *versions])
    faults = [
        fault for module, fault in FAULT_IF_MISSING.items() if not importlib.util.find_spec(module)
    ]
    try:
        mmdet_ext.register()
        require_imports("torchvision")
        faults += _device_faults()
    except StackError as error:
        faults.append(str(error))
    for fault in faults:
        console.print(f"Fault: {fault}", style="red")
    if not faults:
        console.print("No faults.", style="green")
    return not faults
