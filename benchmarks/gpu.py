"""Check a GPU's curves against the CPU's, then time every family of algorithms on it.

Run `python benchmarks/gpu.py` from a checkout; the package need not be installed. It ends within
eight minutes, and lists anything that it had no time for.
"""

import argparse
import concurrent.futures
import functools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

sys.path[0] = str(Path(__file__).parent.parent)

import jax
import numpy as np

import fedjax_bandits as fb
from benchmarks.machine import describe_machine

DEADLINE_SECONDS = 420  # nothing starts later than this
SEEDS = (20, 1024, 8192)
DTYPES = ("float32", "float64")
CHECK_ROUNDS, CHECK_SEEDS, CHECK_TOLERANCE = 2000, 4, 1e-6


class Family(NamedTuple):
    algorithm: fb.Algorithm
    env: fb.Environment
    arrivals: fb.Arrivals
    rounds: int


BOX = (fb.envs.UniformBox(25, 25), fb.arrivals.Uniform(15))
POOL = (fb.envs.Pool(4, 20), fb.arrivals.Everyone(10))
FAMILIES = {
    "FedLinUCB": Family(fb.FedLinUCB(beta=0.5), *BOX, 30_000),
    "OFUL": Family(fb.OFUL(beta=0.5), *BOX, 10_000),
    "DisLinUCB": Family(fb.DisLinUCB(beta=fb.SelfNormalized(0.1)), *POOL, 10_000),
    "DisBELUCB": Family(fb.DisBELUCB(), *POOL, 10_000),
    "DELB": Family(fb.DELB(), fb.envs.Pool(4, 20, sets=1), POOL[1], 10_000),
    "PrivateFedLinUCB": Family(fb.PrivateFedLinUCB(), *POOL, 10_000),
}


def compare_with_cpu(name: str, rounds: int) -> dict[str, Any]:
    """Both meet the same draws, so in float64 they should play the same arms."""
    run = functools.partial(
        fb.simulate, *FAMILIES[name][:3], rounds=rounds, seeds=CHECK_SEEDS, progress=False
    )
    here = run(dtype="float64")
    with jax.default_device(jax.devices("cpu")[0]):
        cpu = run(dtype="float64")
    difference = float(
        np.max(np.abs(here["regret"].values - cpu["regret"].values)) / cpu["regret"].max()
    )
    agrees = difference <= CHECK_TOLERANCE and here["messages"].equals(cpu["messages"])
    return {"algorithm": name, "relative_difference": difference, "agrees": agrees}


def compile_runs(name: str, dtype: str, seeds: int, rounds: int) -> tuple[Any, float]:
    def final(algorithm: Any, env: Any, seed: jax.Array) -> tuple[jax.Array, ...]:
        run = fb.rollout(
            algorithm, env, FAMILIES[name].arrivals, jax.random.key(seed), rounds=rounds
        )
        return run.regret, run.pulls[-1], run.failed

    began = time.perf_counter()
    arguments = (*FAMILIES[name][:2], np.arange(seeds, dtype=np.uint32))
    with jax.enable_x64(dtype == "float64"):
        program = jax.jit(jax.vmap(final, (None, None, 0))).lower(*arguments).compile()
    return functools.partial(program, *arguments), time.perf_counter() - began


def time_runs(program: Any, dtype: str) -> dict[str, Any]:
    """Time one call. It lasts long enough that the first call's set-up hardly shows."""
    with jax.enable_x64(dtype == "float64"):
        began = time.perf_counter()
        regret, pulls, failed = jax.block_until_ready(program())
        seconds = time.perf_counter() - began
    return {
        "seconds": seconds,
        "pulls_per_second": float(np.sum(np.asarray(pulls), dtype=np.int64)) / seconds,
        "mean_regret": float(np.nanmean(np.asarray(regret)[:, -1])),
        "failed_runs": int(np.sum(np.asarray(failed))),
    }


def main(out: Path, rehearse: bool) -> int:
    began, device = time.perf_counter(), jax.devices()[0]
    if device.platform != "gpu" and not rehearse:
        print(
            'No GPU: JAX sees only the CPU, so nothing was measured. Try pip install "jax[cuda13]".'
        )
        return 0
    names = list(FAMILIES)[:1] if rehearse else list(FAMILIES)
    cases = [
        (name, dtype, seeds, 50 if rehearse else FAMILIES[name].rounds)
        for name in names
        for dtype in DTYPES
        for seeds in ((2,) if rehearse else SEEDS)
    ]
    report = {
        "device": device.device_kind,
        "machine": describe_machine(),
        "rows": [],
        "skipped": [],
    }
    print(f"{device.device_kind}, jax {jax.__version__}", flush=True)

    # Compiling takes longer than running, so it is done side by side, and before any timing.
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        checks = [
            pool.submit(compare_with_cpu, name, 50 if rehearse else CHECK_ROUNDS) for name in names
        ]
        programs = [pool.submit(compile_runs, *case) for case in cases]
        concurrent.futures.wait(programs, timeout=DEADLINE_SECONDS / 2)
        for program in programs:
            program.cancel()
    report["agreement"] = [check.result() for check in checks]
    for check in report["agreement"]:
        verdict = "agrees with" if check["agrees"] else "DIFFERS from"
        print(f"{check['algorithm']:17} {verdict} the CPU ({check['relative_difference']:.1e})")

    for (name, dtype, seeds, rounds), program in zip(cases, programs, strict=True):
        case = {"algorithm": name, "dtype": dtype, "seeds": seeds, "rounds": rounds}
        if program.cancelled() or time.perf_counter() - began > DEADLINE_SECONDS:
            report["skipped"].append(case)
            print(f"{name:17} {dtype} {seeds:5} seeds  skipped: out of time")
            continue
        run, compile_seconds = program.result()
        row = case | {"compile_seconds": compile_seconds} | time_runs(run, dtype)
        report["rows"].append(row)
        print(
            f"{name:17} {dtype} {seeds:5} seeds {row['seconds']:6.2f} s "
            f"{row['pulls_per_second']:9.2e} "
            f"pulls/s  regret {row['mean_regret']:8.1f}  failed {row['failed_runs']}",
            flush=True,
        )
    out.mkdir(parents=True, exist_ok=True)
    (out / "gpu.json").write_text(json.dumps(report, indent=1))
    print(f"Wrote {out / 'gpu.json'} after {time.perf_counter() - began:.0f} s")
    return 0 if all(check["agrees"] for check in report["agreement"]) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/benchmark"), help="output folder")
    parser.add_argument("--rehearse", action="store_true", help="one tiny job, on any device")
    options = parser.parse_args()
    sys.exit(main(options.out, options.rehearse))
