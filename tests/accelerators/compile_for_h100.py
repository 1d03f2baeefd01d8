"""Compile each family of algorithms with XLA's real GPU compiler, and with no device.

It prints, as JSON, the number of loops of fixed length, and of the waits for the host in them.
"""

import json
import re
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import fedjax_bandits as fb
from benchmarks.gpu import BOX, FAMILIES, POOL
from fedjax_bandits._jax import linalg

# NVIDIA's published figures for the H100 SXM, in the form of XLA's `GpuTargetConfigProto`.
DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 80 * 10**9,
    "memory_bandwidth": 3350 * 10**9,
    "cuda_compute_capability": "{ major: 9 minor: 0 }",
}
TARGET = f"""
platform_name: "CUDA"
device_description_str: "NVIDIA H100"
dnn_version_info {{ major: 9 }}
gpu_device_info {{ {" ".join(f"{name}: {value}" for name, value in DEVICE.items())} }}
"""


SETTINGS = FAMILIES | {
    "FedGLBUCB": (fb.FedGLBUCB(), fb.envs.Clicks(fb.envs.UniformBox(4, 5)), POOL[1], 100),
    "CLUB": (fb.CLUB(), *POOL, 100),
    "DLinUCB": (fb.DLinUCB(), *BOX, 100),
    "DDUCB": (fb.DDUCB(), fb.envs.Arms([0, 1]), POOL[1], 100),
    "DisKernelUCB": (fb.DisKernelUCB(), *POOL, 5),
    "LinGapE": (fb.LinGapE(), fb.envs.Arms([0, 1]), BOX[1], 100),
}


def compiled_text(*setting, rounds):
    jax.devices()  # this loads the plugin
    card = topologies.get_topology_desc("h100", "cuda", target_config=TARGET, topology="1x1x1")
    seeds = jax.ShapeDtypeStruct(
        (20,), np.uint32, sharding=jax.sharding.SingleDeviceSharding(card.devices[0])
    )
    runs = jax.vmap(lambda seed: fb.rollout(*setting, seed, rounds=rounds)._replace(state=None))
    with mock.patch.object(linalg, "_platform", return_value="gpu"), jax.enable_x64():
        return jax.jit(runs).lower(seeds).compile().as_text()


def waits_in_fixed_loops(text):
    """Count the branches and open-ended loops that lie inside a loop of fixed length."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%([\w.-]+) \(.*?\{\n(.*?)^\}", text, re.S | re.M))
    fixed = re.findall(r"body=%([\w.-]+).*known_trip_count", text)
    lines = (line for name in fixed for line in bodies[name].splitlines())
    return sum(
        " conditional(" in line or (" while(" in line and "known_trip_count" not in line)
        for line in lines
    )


if __name__ == "__main__":
    loops = {}
    for name, (*setting, rounds) in SETTINGS.items():
        text = compiled_text(*setting, rounds=rounds)
        loops[name] = {"fixed": text.count("known_trip_count"), "waits": waits_in_fixed_loops(text)}
    print(json.dumps(loops))
