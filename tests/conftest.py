import os

import pytest
import torch
from hypothesis import HealthCheck, settings
from mmdet.visualization import DetLocalVisualizer
from mmengine.registry import init_default_scope
from mmengine.visualization import Visualizer

import mmdet_ext  # noqa: F401
from benchmarks.scenes import generated_scenes, read_scenes
from tests.support import ROOT

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        action="store_true",
        help="run only the tests marked gpu, on a simulated GPU if there is no real one",
    )


def pytest_collection_modifyitems(config, items):
    """The simulation changes torch for good, so a process runs the GPU's tests or the others.

    It is also slow, so it leaves some tests to a real GPU.
    """
    is_simulated = config.option.gpu and not torch.cuda.is_available()

    def is_wanted(test):
        marks = {mark.name for mark in test.iter_markers()}
        if is_simulated and marks & {"slow", "not_simulated"}:
            return False
        return ("gpu" in marks) == config.option.gpu

    config.hook.pytest_deselected(items=[test for test in items if not is_wanted(test)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def gpu():
    """The simulated GPU; None where there is a real one."""
    if torch.cuda.is_available():
        torch.backends.cudnn.allow_tf32 = False
        yield None
        return
    from tests.simulated_gpu import simulate_gpu, why_not_simulated  # an old torch cannot load it

    if reason := why_not_simulated():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with simulate_gpu() as simulated:
        yield simulated


@pytest.fixture
def simulated_gpu(gpu):
    if gpu is None:
        pytest.skip("it needs the simulated GPU")
    return gpu


@pytest.fixture(autouse=True)
def seeded_in_mmdets_scope():
    init_default_scope("mmdet")
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def visualizers_forgotten():
    """mmengine keeps a named visualizer for good, and it writes to its first runner's folder."""
    yield
    for visualizer_class in (Visualizer, DetLocalVisualizer):
        visualizer_class._instance_dict.clear()


@pytest.fixture(scope="session")
def data():
    """The real sample data beside the checkout."""
    path = ROOT.parent / "shared/data"
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no sample data at {path}")
    return path


@pytest.fixture(
    scope="session", params=["generated", pytest.param("coco", marks=pytest.mark.not_simulated)]
)
def scenes(request):
    """The boxes of 500 images: generated ones in every clone, and COCO's where they exist."""
    if request.param == "generated":
        return generated_scenes(500)
    return read_scenes(request.getfixturevalue("data") / "coco/instances_val2017_subset.json")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param
