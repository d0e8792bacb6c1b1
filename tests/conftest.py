import os

import pytest
import torch
from hypothesis import HealthCheck, settings
from mmengine.registry import init_default_scope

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


@pytest.fixture(autouse=True)
def seeded_in_mmdets_scope():
    init_default_scope("mmdet")
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def data():
    """The real sample data beside the checkout."""
    path = ROOT.parent / "shared/data"
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no sample data at {path}")
    return path


@pytest.fixture(scope="session", params=["generated", "coco"])
def scenes(request):
    """The boxes of 500 images: generated ones in every clone, and COCO's where they exist."""
    if request.param == "generated":
        return generated_scenes(500)
    return read_scenes(request.getfixturevalue("data") / "coco/instances_val2017_subset.json")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("no GPU")
        torch.backends.cudnn.allow_tf32 = False
    return request.param
