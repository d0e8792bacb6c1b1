"""mmengine's checkpoints load, and none can run code."""

import http.server
import os
import pickle
import threading
from functools import partial

import numpy as np
import pytest
import torch
from mmengine.logging import HistoryBuffer
from mmengine.optim import OneCycleLR
from mmengine.runner import CheckpointLoader

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.6", reason="older torch cannot restrict what a checkpoint holds"
)


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.fixture(params=["file", "url"])
def round_trip(request, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        where = tmp_path if request.param == "file" else f"http://127.0.0.1:{server.server_port}"

        def save_and_load(checkpoint):
            torch.save(checkpoint, tmp_path / "a.pth")
            return CheckpointLoader.load_checkpoint(f"{where}/a.pth")

        yield save_and_load
        server.shutdown()


def test_s3_what_mmengine_stores_loads(round_trip):
    schedule = OneCycleLR(torch.optim.SGD([torch.ones(1)], 0.1), eta_max=1, total_steps=9)
    stored = dict(log=HistoryBuffer([1, 3], [1, 1]), best=np.float32(0.5), lr=schedule.state_dict())
    loaded = round_trip(stored)
    assert (loaded["log"].mean(), loaded["best"]) == (2, 0.5)
    assert loaded["lr"] == schedule.state_dict()


def test_s3_a_function_call_is_refused(round_trip, tmp_path):
    with pytest.raises(pickle.UnpicklingError):
        round_trip(Calls(os.mkdir, str(tmp_path / "made")))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("asked", [(HistoryBuffer, "__init__"), (np.ndarray, "min"), ("", "join")])
def test_s3_other_attributes_are_refused(round_trip, asked):
    with pytest.raises(ValueError, match="could run code"):
        round_trip(Calls(getattr, *asked))


def test_s3_the_config_that_resume_would_run_is_dropped(round_trip):
    assert round_trip(dict(meta=dict(config="1 / 0", epoch=3))) == dict(meta=dict(epoch=3))
