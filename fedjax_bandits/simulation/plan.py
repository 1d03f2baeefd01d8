"""How a job is cut up: over devices or cores, and into waves of seeds that fit in memory."""

import dataclasses
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding

from fedjax_bandits import validation
from fedjax_bandits.kernels.stacks import take
from fedjax_bandits.simulation.job import Job
from fedjax_bandits.simulation.programs import Inputs, Layout, start_wave, world_of
from fedjax_bandits.simulation.world import block_count, draw_block, draw_round

_WORKING_COPIES = 3  # of a wave: itself, the compiler's scratch, and a snapshot
_CACHE_BYTES = 2**21  # on a CPU, wider waves than fit here gain nothing
_CPU_WAVE = 5  # but this many seeds are worth it regardless, to spread each call's cost


@dataclasses.dataclass(frozen=True)
class Plan:
    layout: Layout
    inputs: Inputs  # on the host
    devices: list[Any]
    threads: int
    wave_size: int
    blocks: int

    def place(self, tree: Any, spec: Any) -> Any:
        """Send host arrays, which every process holds whole, to their devices."""
        mesh = self.layout.mesh
        if mesh is None:
            return jax.device_put(tree, self.devices[0])

        def shard(leaf: Any, part: Any) -> jax.Array:
            leaf = np.asarray(leaf)
            return jax.make_array_from_callback(
                leaf.shape, NamedSharding(mesh, part), leaf.__getitem__
            )

        return jax.tree.map(shard, tree, jax.tree.broadcast(spec, tree))

    def fetch(self, tree: Any) -> Any:
        """Copy arrays to the host, whole, on every process."""
        if jax.process_count() > 1 and self.layout.mesh is not None:
            tree = multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(np.array, tree)

    def agree(self, *values: float) -> list[float]:
        """Return each value's maximum over the processes, so that all take the same next step."""
        if jax.process_count() == 1 or self.layout.mesh is None:
            return list(values)
        return multihost_utils.process_allgather(np.array(values, np.float32)).max(axis=0).tolist()

    def padded(self, seeds: int) -> int:
        """Round a wave up to what the devices can share equally."""
        ways = 1 if self.layout.mesh is None else self.layout.mesh.shape["seed"]
        return math.ceil(seeds / ways) * ways


def make_plan(job: Job, memory_limit: float | None) -> Plan:
    devices = _devices()
    seed_ways, entry_ways = _mesh_shape(job, len(devices))
    stacked = tuple(math.ceil(len(g) / entry_ways) if len(g) > 1 else None for g in job.groups)
    grid = np.reshape(devices, (seed_ways, entry_ways))
    mesh = Mesh(grid, ("seed", "entry")) if len(devices) > 1 else None
    inputs = _inputs(job, stacked, entry_ways)
    seed_bytes, blocks = _measure(_inputs(job, stacked, 1), Layout(job.rounds, stacked, None))
    plan = Plan(Layout(job.rounds, stacked, mesh), inputs, devices, 1, 1, blocks)

    # The least over the processes, since all must cut the job alike.
    memory = -plan.agree(-_device_memory(devices, memory_limit))[0]
    fitting = int(memory // (_WORKING_COPIES * seed_bytes))
    if not fitting:
        raise ValueError(
            f"one seed needs about {_WORKING_COPIES * seed_bytes / 1e9:.3g} GB, but only "
            f"{memory / 1e9:.3g} GB of memory is free. It grows with agents x dim^2: use fewer "
            "agents, a smaller dim, fewer algorithms in one call, or dtype='float32'"
        )
    threads = 1
    if devices[0].platform == "cpu":
        threads = min(_cores(), len(job.seeds), fitting) if mesh is None else 1
        fitting = min(fitting // threads, max(_CPU_WAVE, _CACHE_BYTES // seed_bytes))
    waves = math.ceil(len(job.seeds) / (fitting * seed_ways * threads)) * threads
    return dataclasses.replace(plan, threads=threads, wave_size=math.ceil(len(job.seeds) / waves))


def _devices() -> list[Any]:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.devices(chosen) if isinstance(chosen, str | None) else [chosen]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _device_memory(devices: list[Any], limit: float | None) -> float:
    if limit is not None:
        validation.positive("memory_limit", limit)
        return limit
    local = [device for device in devices if device.process_index == jax.process_index()]
    stats = local[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return psutil.virtual_memory().available / len(local)


def _mesh_shape(job: Job, devices: int) -> tuple[int, int]:
    """Give each device the fewest runs. On a tie, split seeds, which keeps draws shared."""

    def runs_each(shape: tuple[int, int]) -> int:
        entries = sum(math.ceil(len(group) / shape[1]) for group in job.groups)
        return math.ceil(len(job.seeds) / shape[0]) * entries

    shapes = [(devices // ways, ways) for ways in range(1, devices + 1) if devices % ways == 0]
    return min(shapes, key=runs_each)


def _inputs(job: Job, stacked: tuple[int | None, ...], entry_ways: int) -> Inputs:
    def stack_group(labels: list[str], share: int | None) -> Any:
        entries = [job.algorithms[label] for label in labels]
        if share is None:
            return entries[0]
        entries = [entries[index % len(entries)] for index in range(share * entry_ways)]
        return jax.tree.map(lambda *leaves: np.stack(leaves), *entries)

    groups = tuple(map(stack_group, job.groups, stacked))
    inputs = Inputs(groups, job.env, job.arrivals, job.record)  # type: ignore[arg-type]
    return jax.tree.map(np.asarray, inputs)


def _measure(inputs: Inputs, layout: Layout) -> tuple[int, int]:
    """Return the bytes that one seed takes on a device, and the number of blocks."""
    problem, block = _draws.eval_shape(inputs, layout.rounds)
    wave = start_wave.eval_shape(inputs, np.zeros(1, np.uint32), layout)
    leaves = jax.tree.leaves((problem, block, wave))
    return sum(leaf.size * leaf.dtype.itemsize for leaf in leaves), block_count(problem)


@jax.jit(static_argnames="rounds")  # never run: `jit` only remembers the shapes
def _draws(inputs: Inputs, rounds: int) -> Any:
    world = world_of(inputs, 0, rounds)
    block = draw_block(world, jnp.int32(0), jnp.int32(0))
    return world.problem, (block, draw_round(world, take(block, 0))[1])
