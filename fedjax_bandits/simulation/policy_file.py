"""The layout of a saved `Policy`. It is a NumPy archive, and reading it runs no stored code.

manifest      JSON: the format version; the sizes; the algorithm's description; the blueprints
              of the algorithm and of the environment, unless they hold a user's code; and the
              counts of the `History`
keys          the random keys
state.PATH    each leaf of the algorithm's state
history.NAME  the arrays of the `History`
setting N     the arrays of the blueprints
"""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from fedjax_bandits import arrivals, validation
from fedjax_bandits.components import is_built_in, settings_in
from fedjax_bandits.interfaces import Algorithm, Environment, Problem
from fedjax_bandits.network.networked import with_links_innermost
from fedjax_bandits.simulation.code_digests import settings_of
from fedjax_bandits.simulation.job import Job, make_job
from fedjax_bandits.simulation.outside_world import OutsideWorld, public_part
from fedjax_bandits.storage import archives
from fedjax_bandits.storage.blueprints import blueprint, built
from fedjax_bandits.storage.comparison import difference_in_words, differences
from fedjax_bandits.storage.descriptions import CODE, describe, is_key, with_defaults
from fedjax_bandits.storage.progress import Arrays, by_path, raw

FORMAT_VERSION = 1


class Stored(NamedTuple):
    manifest: dict[str, Any]
    arrays: Arrays
    name: str = "the pickled policy"  # for messages


def read(path: str | os.PathLike[str]) -> Stored:
    with Path(path).expanduser().open("rb") as file, reporting_damage(name := f"the policy {path}"):
        manifest, arrays = archives.read(file)
        if "policy_version" not in manifest:
            raise ValueError("it is another kind of archive, such as a checkpoint")
        if not (is_newer := manifest["policy_version"] > FORMAT_VERSION):
            archives.restore_dtypes(manifest, arrays)
            if lost := set(manifest["arrays"]) - set(arrays):
                raise ValueError(f"it lacks the array {min(lost)}")
    if is_newer:
        raise ValueError(
            f"{name} has format version {manifest['policy_version']}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade to load it"
        )
    return Stored(manifest, arrays, name)


def write(path: str | os.PathLike[str], stored: Stored) -> None:
    # A damaged directory can hide an archive's last arrays, so the manifest lists them all.
    archives.write(path, stored.manifest | {"arrays": list(stored.arrays)}, stored.arrays)


@contextlib.contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # `zipfile` and NumPy raise many kinds for a flipped bit
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{name} is damaged, or was not saved by Policy ({cause})") from error


def stored_job(job: Job, problem: Problem) -> Stored:
    """Return all that is needed to build a policy's job again. `problem` holds its arrays."""
    (algorithm,), arrays = job.algorithms.values(), Arrays()
    with job.precision():
        env = public_part(job.env, problem)
    if env is not job.env and not is_built_in(algorithm):  # code is traced with its environment
        job = make_job(algorithm, env, job.arrivals, job.rounds, job.seeds, 1, job.asked_dtype)
    # The class `OutsideWorld` is private, so only its settings are stored.
    parts = {"algorithm": algorithm, "env": settings_in(env) if type(env) is OutsideWorld else env}
    manifest = {
        "policy_version": FORMAT_VERSION,
        "agents": problem.agents,
        "everyone": job.arrivals.everyone,
        "rounds": job.rounds,
        "seed": job.seeds[0],
        "dtype": job.dtype,
        "accepts_risk": job.accepts_rounding_risk,
        "algorithm": _description(job),
        "env": None if is_built_in(parts["env"]) else describe(env, job.rounds),
        "blueprints": {k: blueprint(x, arrays) for k, x in parts.items() if is_built_in(x)},
    }
    return Stored(manifest, arrays)


def restored_job(stored: Stored, algorithm: Algorithm | None, env: Environment | None) -> Job:
    """Undo `stored_job`. An algorithm that is passed must be the stored one."""
    manifest, arrays, name = stored
    with reporting_damage(name):
        rounds, seed, dtype = (manifest[key] for key in ("rounds", "seed", "dtype"))
        asked_dtype = dtype if manifest["accepts_risk"] else None
        who = (arrivals.Everyone if manifest["everyone"] else arrivals.Uniform)(manifest["agents"])
        described = {key: manifest[key] for key in ("algorithm", "env")}
        kind, parts = described["algorithm"]["type"], dict(manifest["blueprints"])
        parts = {key: built(plan, arrays) for key, plan in parts.items()}
        if isinstance(parts.get("env"), dict):
            parts["env"] = OutsideWorld(**parts["env"])
    if "env" in parts and env is not None:
        raise ValueError(f"{name} holds all that it needs of its environment; leave out env=")
    given = {"algorithm": algorithm, "env": env}
    parts |= {key: part for key, part in given.items() if part is not None}
    for key in given.keys() - parts.keys():
        raise ValueError(
            f"{name} needs its {key} {described[key]['type']}, which holds your own code or "
            f"functions; pass it to Policy.load as {key}="
        )
    validation.instance("algorithm", parts["algorithm"], Algorithm, "FedLinUCB()")
    if (other := type(with_links_innermost(parts["algorithm"])).__name__) != kind:
        raise ValueError(f"{name} was saved with the algorithm {kind}, not {other}")
    job = make_job(parts["algorithm"], parts["env"], who, rounds, [seed], 1, dtype)
    if algorithm is not None:
        (completed,) = job.algorithms.values()
        was = with_defaults(described["algorithm"], completed, rounds)
        _require_same(name, {"algorithm": was}, {"algorithm": _description(job)})
    if env is not None:
        was = with_defaults(described["env"], env, rounds)
        _require_same(name, {"env": was}, {"env": describe(env, rounds)})
    return dataclasses.replace(job, asked_dtype=asked_dtype)


def own_parts(stored: Stored, job: Job) -> tuple[Any, Any]:
    """Return the algorithm and the environment for `restored_job`. One that is stored is None."""
    (algorithm,), has = job.algorithms.values(), stored.manifest["blueprints"]
    return None if "algorithm" in has else algorithm, None if "env" in has else job.env


def state_arrays(state: Any) -> Arrays:
    return {path: np.asarray(raw(leaf)) for path, leaf in by_path({"state": state}).items()}


def restored_state(stored: Stored, like: Any) -> Any:
    """Undo `state_arrays`. `like` has the shapes of the state that the algorithm has today."""
    wanted = by_path({"state": like})
    found: Any = {path: x for path, x in stored.arrays.items() if path.split(".")[0] == "state"}
    for path in found | wanted:
        pair = (found.get(path), raw(wanted[path]) if path in wanted else None)
        was, now = ("absent" if x is None else f"{x.dtype} of shape {x.shape}" for x in pair)
        if was != now:
            raise ValueError(
                f"{stored.name} does not fit its algorithm: {path} was {was}, and is now {now}"
            )
    leaves = tuple(
        jax.random.wrap_key_data(found[path], dtype=leaf.dtype) if is_key(leaf) else found[path]
        for path, leaf in wanted.items()
    )
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _description(job: Job) -> dict[str, Any]:
    ((label, algorithm),) = job.algorithms.items()
    if is_built_in(algorithm):
        return describe(algorithm, job.rounds)
    return settings_of(job)["algorithms"][label]


def _require_same(name: str, was: dict[str, Any], now: dict[str, Any]) -> None:
    for path, values in differences([was, now]).items():
        edited = f"the code of its {path.partition('.')[0]} has changed"
        if found := edited if path.endswith(CODE) else difference_in_words(path, *values):
            raise ValueError(f"{name} was saved with other settings: {found}")
