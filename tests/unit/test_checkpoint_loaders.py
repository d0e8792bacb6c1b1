"""Under every scheme of mmengine's, checkpoints of plain data load, and no others."""

import argparse
import datetime
import http.server
import json
import os
import sys
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.optim import OneCycleLR
from mmengine.runner import CheckpointLoader
from mmengine.runner import checkpoint as stock

from mmdet_ext.engine.checkpoints import RESTRICT_SWITCH, TRUST_SWITCH, RefusedCheckpointError

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.6", reason="older torch cannot restrict what a checkpoint holds"
)

NAMES = [
    "{folder}/a.pth",
    "http://127.0.0.1:{port}/a.pth",
    "https://127.0.0.1:{port}/cached.pth",
    "torchvision://resnet18",
    "modelzoo://resnet18",
    "open-mmlab://cached",
    "openmmlab://local",
    "mmcls://resnet18",
    "s3://bucket/a.pth",
    "petrel://bucket/a.pth",
    "pavi://a.pth",
]
every_scheme = pytest.mark.parametrize("name", NAMES)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def median(history):
    return np.median(history.data[0])


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A folder, and the port on this machine at which it is served."""
    folder = tmp_path_factory.mktemp("served")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder, server.server_port
        server.shutdown()


@pytest.fixture
def round_trip(served, tmp_path, monkeypatch):
    """Saves a checkpoint where each of NAMES finds it without the internet, and loads it."""
    folder, port = served
    file = folder / "a.pth"
    cache = tmp_path / "hub/checkpoints"
    cache.mkdir(parents=True)
    (cache / "cached.pth").symlink_to(file)
    cached_url = f"http://127.0.0.1:{port}/cached.pth"
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("MMENGINE_HOME", str(folder))
    (folder / "open_mmlab.json").write_text(json.dumps(dict(cached=cached_url, local="a.pth")))
    monkeypatch.setattr(stock, "get_torchvision_models", lambda: dict(resnet18=cached_url))
    monkeypatch.setattr(stock, "get_mmcls_models", lambda: dict(resnet18=cached_url))

    bucket = SimpleNamespace(get=lambda name: file.read_bytes())
    monkeypatch.setattr(stock, "get_file_backend", lambda name, backend_args: bucket)
    in_cloud = SimpleNamespace(name="a.pth", download=lambda path: Path(path).symlink_to(file))
    pavi = SimpleNamespace(modelcloud=SimpleNamespace(get=lambda name: in_cloud))
    monkeypatch.setitem(sys.modules, "pavi", pavi)

    def save_and_load(checkpoint, name=NAMES[0]):
        torch.save(checkpoint, file)
        return CheckpointLoader.load_checkpoint(name.format(folder=folder, port=port))

    return save_and_load


def test_the_names_cover_every_scheme():
    names = [*NAMES, "hf://a/b", "a.safetensors"]
    covered = {CheckpointLoader._get_checkpoint_loader(name) for name in names}
    assert covered == set(CheckpointLoader._schemes.values())


@every_scheme
def test_weights_load_beside_the_arguments_of_a_script(round_trip, name):
    state_dict = {"backbone.weight": torch.ones(2)}
    loaded = round_trip(dict(state_dict=state_dict, args=argparse.Namespace(lr=0.1)), name)
    assert [weight.tolist() for weight in loaded["state_dict"].values()] == [[1, 1]]
    assert RESTRICT_SWITCH not in os.environ


@every_scheme
def test_a_function_call_is_refused(round_trip, tmp_path, name):
    with pytest.raises(RefusedCheckpointError, match=rf"mkdir.*{TRUST_SWITCH}=1"):
        round_trip(dict(extra=Calls(os.mkdir, str(tmp_path / "made"))), name)
    assert not (tmp_path / "made").exists()


@every_scheme
@pytest.mark.filterwarnings("ignore:Environment variable")
def test_torchs_switch_loads_any_type(round_trip, monkeypatch, tmp_path, name):
    monkeypatch.setenv(TRUST_SWITCH, "1")
    round_trip(dict(extra=Calls(os.mkdir, str(tmp_path / "made"))), name)
    assert (tmp_path / "made").exists()


@every_scheme
def test_the_config_that_resume_would_run_is_dropped(round_trip, name):
    loaded = round_trip(dict(meta=dict(config="1 / 0", epoch=3)), name)
    assert "config" not in loaded.get("meta", {})


def test_what_mmengine_stores_loads(round_trip):
    schedule = OneCycleLR(torch.optim.SGD([torch.ones(1)], 0.1), eta_max=1, total_steps=9)
    stored = dict(log=HistoryBuffer([1, 3], [1, 1]), best=np.float32(0.5), lr=schedule.state_dict())
    loaded = round_trip(stored)
    assert loaded["log"].mean() == 2
    assert loaded["best"] == 0.5
    assert loaded["lr"] == schedule.state_dict()


def test_a_history_with_a_registered_statistic_loads(round_trip, monkeypatch):
    monkeypatch.setattr(HistoryBuffer, "_statistics_methods", {})
    HistoryBuffer.register_statistics(median)
    assert round_trip(HistoryBuffer([1, 2, 9], [1, 1, 1])).statistics("median") == 2


@pytest.mark.parametrize(
    "value",
    [
        ConfigDict(colors=dict(a=1)),
        argparse.Namespace(lr=0.1),
        SimpleNamespace(lr=0.1),
        Path("data/coco"),
        datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc),
        frozenset({1}),
        range(3),
        b"",
        np.str_("cat"),
        torch.__version__,
    ],
    ids=lambda value: type(value).__name__,
)
def test_plain_data_loads(round_trip, value):
    loaded = round_trip(dict(value=value))["value"]
    assert loaded == value and type(loaded) is type(value)


@pytest.mark.parametrize("asked", [(HistoryBuffer, "__init__"), (np.ndarray, "min"), ("", "join")])
def test_other_attributes_are_refused(round_trip, asked):
    with pytest.raises(ValueError, match="could run code"):
        round_trip(Calls(getattr, *asked))
