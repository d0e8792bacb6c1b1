"""Two processes on loopback."""

import multiprocessing
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import mmdet
import pytest
import torch
from mmengine.registry import RUNNERS, init_default_scope
from torch.nn.parallel import DistributedDataParallel

from benchmarks.scenes import random_scene
from mmdet_ext.analysis.twins import build_twins
from mmdet_ext.engine.processes import require_devices, run_in_processes
from mmdet_ext.engine.run_files import open_run
from mmdet_ext.errors import UserError
from tests import runs
from tests.commands import cli
from tests.dense import RECIPES, padded_batch, settings_of
from tests.integration.test_cli_train import quick_config
from tests.support import assert_same_gradients, sample, stock_config, total

pytestmark = pytest.mark.slow


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def as_rank(rank, port, folder, work, arguments):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), CUDA_VISIBLE_DEVICES="")
    os.chdir(folder), torch.set_num_threads(1), init_default_scope("mmdet")
    work(rank, *arguments)


def in_two_processes(work, *arguments):
    shared = free_port(), os.getcwd(), work, arguments
    processes = [runs.PROCESSES.Process(target=as_rank, args=(r, *shared)) for r in (0, 1)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120), process.kill()
    assert [process.exitcode for process in processes] == [0, 0]


class Loss(torch.nn.Module):
    def __init__(self, head):
        super().__init__()
        self.head = head

    def forward(self, features, samples):
        return total(self.head.loss(features, samples))


def compare_with_stock(rank, recipe):
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    if recipe == "corner":
        settings = dict(stock_config("centripetalnet/*.py").model.bbox_head, in_channels=8)
    else:
        settings = settings_of(recipe)
    ours, stock = build_twins(settings)
    if recipe == "corner":  # in fp32, rounding can move a pooled maximum, and its gradient with it
        ours.double(), stock.double()
    wrapped = [DistributedDataParallel(Loss(head)) for head in (ours, stock)]
    for step, boxes in enumerate([(6, 2), (5, 0), (0, 0), (1, 3)]):  # in each process's image
        torch.manual_seed(2 * step + rank)
        shape = (64, 96) if recipe == "corner" else (160, 192)
        scene = random_scene(shape, boxes[rank], 2 * step + rank)
        batch = padded_batch([scene])
        if recipe == "corner":
            batch = [torch.randn(1, 8, 16, 24).double()] * 2, [sample(shape, scene.truth())]
        for model in wrapped:
            model.zero_grad(), model(*batch).backward()
        assert_same_gradients(ours, stock, 1e-3)


@pytest.mark.parametrize("recipe", [*RECIPES, "corner"])
def test_gradients_equal_stocks_also_without_objects(recipe):
    in_two_processes(compare_with_stock, recipe)


def train_and_test(rank, model):
    runner = runs.short_run(model, "two", trained=True, launcher="pytorch")
    figures = runner.test()
    batch = next(iter(runner.train_dataloader))
    for one in batch["data_samples"] if rank else ():
        one.gt_instances = one.gt_instances[:0]
    alone = runner.build_model(runner.cfg.model)
    alone.load_state_dict(runner.model.module.state_dict())
    for module in (runner.model, alone):
        torch.manual_seed(0)
        data = alone.data_preprocessor(batch, True)
        total(module.train()(**data, mode="loss")).backward()
    for parameter in alone.parameters():
        torch.distributed.all_reduce(parameter.grad.div_(2))
    assert_same_gradients(runner.model.module, alone)
    weights = runner.train().module.parameters()
    torch.save([figures, torch.cat([w.flatten() for w in weights])], f"{rank}.pt")


@pytest.mark.parametrize("model", runs.MODELS)
def test_the_runner_averages_gradients_and_gives_one_process_s_ap(project, model):
    in_two_processes(train_and_test, model)
    (figures, first), (_, second) = (torch.load(f"{rank}.pt") for rank in (0, 1))
    assert first.equal(second)
    alone = RUNNERS.build(runs.stored_config(model, "one", trained=True)).test()
    assert figures == pytest.approx(alone, abs=2e-3) and alone["coco/bbox_mAP_50"] > 0.2


def test_mims_launcher(project):
    runs.stored_config("atss", "run", train_cfg=dict(max_epochs=1)).dump("two.py")
    launch = ["--launcher", "pytorch", "--gpus", "2", "--port", str(free_port())]
    command = [sys.executable, "-m", "mim", "train", "mmdet", "two.py", *launch]
    subprocess.run(command, check=True, timeout=200, env=os.environ | dict(CUDA_VISIBLE_DEVICES=""))
    assert torch.load("run/epoch_1.pth")["meta"]["iter"] == 1  # 8 images, 4 in each process


def test_the_manuals_two_machines_as_two_nodes_on_loopback(project):
    runs.stored_config("atss", "run", train_cfg=dict(max_epochs=1)).dump("two.py")
    script = Path(mmdet.__file__).parent / ".mim/tools/train.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    train = ["--nproc-per-node", "1", script, "two.py", "--launcher", "pytorch"]
    env = os.environ | dict(CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    nodes = [subprocess.Popen([*torchrun, "--node-rank", rank, *train], env=env) for rank in "01"]
    try:
        assert [node.wait(200) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert torch.load("run/epoch_1.pth")["meta"]["iter"] == 1  # 8 images, 4 on each node


def note_layout_when_wrapped(rank):
    layouts = []
    wrap = DistributedDataParallel.__init__

    def noting(self, module, **settings):
        layouts.append(module.backbone.conv1.weight.is_contiguous())
        wrap(self, module, **settings)

    DistributedDataParallel.__init__ = noting
    # A narrower backbone is not given the layout.
    wide = {"model.backbone.base_channels": 16, "model.neck.in_channels": [16, 32, 64]}
    runner = runs.short_run("atss", "two", launcher="pytorch", **wide)
    assert layouts == [False]

    backbone = runner.model.module.backbone
    backbone.register_forward_hook(lambda *_: None)  # which might not take the layout
    runner.call_hook("before_run")
    assert backbone.conv1.weight.is_contiguous()


def test_the_layout_is_set_before_the_model_is_wrapped_and_undone_for_a_late_hook(project):
    in_two_processes(note_layout_when_wrapped)


def fail_or_wait():
    if os.environ["RANK"] == "1":
        raise UserError("The loss is nan.")
    time.sleep(100)


def test_a_process_that_fails_stops_the_others_and_is_named():
    with pytest.raises(UserError, match=r"Process 1 of 2 failed.*The loss is nan"):
        run_in_processes(2, fail_or_wait, ())
    assert not [child for child in multiprocessing.active_children() if child.is_alive()]


def test_more_processes_than_devices_are_refused():
    with pytest.raises(UserError, match="--devices is 9999"):
        require_devices(9999)


def test_train_on_two_devices_shares_each_batch_and_resumes_on_one(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    config = quick_config("shapes_atss.py")
    cli("train", config, "--devices", 2)
    record = open_run("runs/shapes_atss")
    assert torch.load(f"runs/shapes_atss/{record.last}")["meta"]["iter"] == 16  # as in one process
    assert record.best
    assert Path("runs/shapes_atss/model.safetensors").exists()
    assert "Going on after epoch 2" in cli("train", "runs/shapes_atss", "--resume", "--epochs", 3)


def test_a_batch_that_cannot_be_shared_evenly_is_refused_before_a_run_is_made(project):
    runs.stored_config("atss", "run", train_dataloader=dict(batch_size=3)).dump("odd.py")
    assert "a batch of 3 evenly" in cli("train", "odd.py", "--devices", 2, code=1)
    assert not Path("runs").exists()
