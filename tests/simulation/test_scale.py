"""Devices, processes and resumes all give the result of one device."""

import functools
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import fedjax_bandits as fb
from tests.simulation import scaled_job

LONG = 1_500_000  # rounds: enough to be caught part of the way through
on_one_device = functools.cache(scaled_job.simulate)


def launch(out, **options):
    arguments = [f"{name}={value}" for name, value in options.items()]
    return subprocess.Popen([sys.executable, scaled_job.__file__, out, *arguments])


def assert_agrees(path, expected):
    xr.testing.assert_allclose(fb.load(path), expected, rtol=1e-12)


def blocks_done(checkpoint):
    if not checkpoint.exists():
        return {}
    with np.load(checkpoint) as stored:
        return json.loads(stored["manifest"].item())["blocks_done"]


@pytest.mark.parametrize("seeds", [3, 1], ids=["seeds shared out", "values shared out"])
def test_four_devices(tmp_path, seeds):
    assert launch(tmp_path / "out.nc", devices=4, seeds=seeds).wait(300) == 0
    assert fb.load(tmp_path / "out.nc").attrs["device"] == "4 x cpu"
    assert_agrees(tmp_path / "out.nc", on_one_device().isel(seed=slice(seeds)))


def test_two_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    options = {"coordinator": coordinator, "checkpoint": tmp_path / "work.npz"}
    processes = [launch(tmp_path / f"{n}.nc", process=n, **options) for n in range(2)]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for n in range(2):
        assert fb.load(tmp_path / f"{n}.nc").attrs["device"] == "2 x cpu"
        assert_agrees(tmp_path / f"{n}.nc", on_one_device())


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "devices"), [(signal.SIGKILL, 1), (signal.SIGINT, 4)])
def test_a_stopped_run_resumes_to_the_same_result(tmp_path, stop, devices):
    out, checkpoint = tmp_path / "out.nc", tmp_path / "work.npz"
    process = launch(out, rounds=LONG, checkpoint=checkpoint)
    while not blocks_done(checkpoint) and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(stop)
    assert process.wait(60) == -stop
    assert 0 < min(blocks_done(checkpoint).values()) < LONG / 128
    assert launch(out, rounds=LONG, checkpoint=checkpoint, devices=devices).wait(600) == 0
    assert_agrees(out, on_one_device(LONG))


def test_a_checkpoint_of_the_first_release_resumes(tmp_path):
    checkpoint = tmp_path / "work.npz"
    checkpoint.write_bytes(Path(__file__).with_name("checkpoint1.npz").read_bytes())
    assert blocks_done(checkpoint) == {"0": 1}
    xr.testing.assert_allclose(
        scaled_job.simulate(checkpoint=checkpoint), on_one_device(), rtol=1e-6
    )


def test_a_finished_checkpoint_is_read_back_and_guards_its_settings(tmp_path, monkeypatch):
    checkpoint = tmp_path / "work.npz"
    first = scaled_job.simulate(checkpoint=checkpoint)
    stored = checkpoint.read_bytes()
    monkeypatch.delattr("fedjax_bandits.simulation.waves.advance_wave")
    xr.testing.assert_identical(scaled_job.simulate(checkpoint=checkpoint), first)
    with pytest.raises(ValueError, match="other settings: rounds was 500, not 501"):
        scaled_job.simulate(rounds=501, checkpoint=checkpoint)
    assert checkpoint.read_bytes() == stored

    for damaged in (stored[:2000], b"", b"a,b\n1,2\n"):
        checkpoint.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged, or is not a checkpoint"):
            scaled_job.simulate(checkpoint=checkpoint)
        assert checkpoint.read_bytes() == damaged


def test_an_interrupt_keeps_the_work_done(tmp_path, monkeypatch):
    first = threading.Lock()

    def interrupt(bar, fraction):
        if fraction:
            if first.acquire(blocking=False):  # a second Ctrl-C would not wait for the save
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(2)  # until the main thread has seen it

    checkpoint = tmp_path / "work.npz"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    monkeypatch.setattr("tqdm.tqdm.update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        scaled_job.simulate(checkpoint=checkpoint)
    monkeypatch.undo()
    assert 1 in blocks_done(checkpoint).values()
    xr.testing.assert_identical(scaled_job.simulate(checkpoint=checkpoint), on_one_device())
