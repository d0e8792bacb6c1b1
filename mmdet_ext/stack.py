"""Says what is wrong with an installation on which mmdet does not import, and how to mend it."""

import importlib
import importlib.metadata
import importlib.util

from mmdet_ext.errors import UserError

INSTALLER = "mmdet-ext-install-mmcv"


class StackError(UserError, RuntimeError):
    """Not an ImportError, which mmengine would bury under its own advice about PYTHONPATH."""


def require_stack() -> None:
    """Raise ``StackError`` unless mmdet 3 and all that it needs can be imported."""
    require_imports("mmdet", "mmengine", "mmcv.ops")
    if fault := _old_mmdet_fault():
        raise StackError(f"mmdet_ext cannot start: {fault}")
    if not _torchvision_names_this_torch():  # it takes a second to import, so only then
        require_imports("torchvision")


def require_imports(*modules: str) -> None:
    """Import modules of the stack, or raise a ``StackError`` with the cause and its remedy."""
    try:
        for module in modules:
            importlib.import_module(module)
    except (ImportError, AssertionError, OSError, RuntimeError) as error:
        raise StackError(f"mmdet_ext cannot start: {_diagnose(error)}") from None


def installed_version(distribution: str) -> str | None:
    """The version of a package, by its name on PyPI, or None if it is not installed."""
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _torchvision_names_this_torch() -> bool:
    """Whether torchvision is installed, and its requirements accept the installed torch."""
    from packaging.requirements import Requirement  # comes with mmengine

    torch_version = installed_version("torch")
    if not torch_version or not installed_version("torchvision"):
        return False
    requirements = map(Requirement, importlib.metadata.requires("torchvision") or [])
    wanted = [requirement.specifier for requirement in requirements if requirement.name == "torch"]
    return any(versions.contains(torch_version, prereleases=True) for versions in wanted)


def _old_mmdet_fault() -> str | None:
    version = installed_version("mmdet")
    if version is None or int(version.split(".")[0]) >= 3:
        return None
    return (
        f"mmdet {version} is installed, but 3.x is needed, whose configs differ. Best in a new "
        f"environment, run: pip install 'mmdet>=3.3,<4' mmengine && {INSTALLER} --force"
    )


def _diagnose(error: Exception) -> str:
    """The cause of a failed import, and the command that mends it."""
    if fault := _old_mmdet_fault():
        return fault
    needed = ("torch", "torchvision", "mmengine", "mmdet")
    missing = " ".join(name for name in needed if not importlib.util.find_spec(name))
    if missing:
        return f"not installed: {missing}. Run: pip install {missing} && {INSTALLER}"
    if not importlib.util.find_spec("mmcv"):
        return f"mmcv is not installed, and PyPI has no wheel of it. Run: {INSTALLER}"
    text = str(error)
    torch_version = installed_version("torch")
    if "libGL" in text or "libgthread" in text or "libxcb" in text:
        return (
            f"OpenCV wants a desktop library ({text}). Run: pip uninstall -y opencv-python && "
            "pip install --force-reinstall --no-deps opencv-python-headless"
        )
    if isinstance(error, AssertionError) and "MMCV" in text:
        return f"mmdet refuses this version of mmcv ({text}) Run: {INSTALLER} --force"
    if isinstance(error, ModuleNotFoundError) and error.name == "mmcv._ext":
        return (
            "this mmcv has no compiled ops for this Python (mmcv-lite never has), and mmdet "
            f"needs them. Run: {INSTALLER}"
        )
    if isinstance(error, ImportError) and error.name in ("_ext", "mmcv._ext"):
        return f"mmcv was built for another torch than {torch_version} ({text}). Run: {INSTALLER}"
    if "torchvision" in text:
        return (
            f"torchvision {installed_version('torchvision')} does not fit torch {torch_version} "
            f"({text}). Run: pip install --force-reinstall torch=={torch_version} torchvision"
        )
    return f"importing mmdet raises {type(error).__name__}: {text}. To find a cause, run: pip check"
