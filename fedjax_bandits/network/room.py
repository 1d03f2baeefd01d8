"""Sizing buffers from the links' delays, before those are traced."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from fedjax_bandits._jax import random
from fedjax_bandits.components import group_alike
from fedjax_bandits.interfaces import Algorithm, Link, Problem
from fedjax_bandits.interfaces.left_out import with_changes
from fedjax_bandits.interfaces.link import WAYS
from fedjax_bandits.interfaces.messages import without_shortcuts
from fedjax_bandits.interfaces.wrapper import innermost_problem
from fedjax_bandits.links.chains import Chain
from fedjax_bandits.links.outages import Delayed
from fedjax_bandits.network.capacity import buffers_in, bytes_in, kinds_sent, usual_places
from fedjax_bandits.network.networked import Networked, links_of

# Every pull sends its reward, but few algorithms send all the messages that they could, and each
# message pays for every place. So their buffers stop growing here.
_MOST_PLACES, _MOST_BYTES = 2**16, 2**28


def with_room(algorithms: dict[str, Algorithm], problem: Problem) -> dict[str, Algorithm]:
    """Enlarge each buffer that a known delay could overfill.

    Entries that differ only in numbers get the same sizes, so they still share a program.
    """
    found = {label: links_of(algorithm) for label, algorithm in algorithms.items()}
    unsized = {label: links for label, links in found.items() if links and links.buffer is None}
    sized = dict(algorithms)
    for labels in group_alike({label: algorithms[label] for label in unsized}):
        group = {label: unsized[label] for label in labels}
        inner = innermost_problem(algorithms[labels[0]], problem)
        room = {way: max(_places(links, inner, way) for links in group.values()) for way in WAYS}
        places = tuple(item for item in room.items() if item[1])
        sized |= {label: with_places(algorithms[label], places) for label in group}
    return sized


def with_places(algorithm: Algorithm, places: tuple[tuple[str, int], ...]) -> Algorithm:
    """Set the places in the buffers of the algorithm's links, by direction."""
    return with_changes(
        algorithm, lambda part: {"_room": places} if isinstance(part, Networked) else {}
    )


def _places(networked: Networked, problem: Problem, direction: str) -> int:
    """Return the places that one direction may need, or 0 if the usual ones are enough."""
    delay, _ = _known_delay(getattr(networked, direction))
    if not delay or not (kinds := _samples.eval_shape(networked, problem, direction)):
        return 0
    size, copies = max(bytes_in(kind[0]) for kind in kinds), max(kind[1].size for kind in kinds)
    edges = buffers_in(networked.algorithm, problem, direction)
    (_, up), (_, reward) = map(_known_delay, (networked.up, networked.reward))
    if edges is not None:
        rounds, each_round = delay, 1
    elif direction == "reward":
        rounds, each_round = delay, problem.width
    elif networked.simultaneous:  # the server may answer as a round opens, and again as it ends
        rounds, each_round = delay, problem.agents * (2 if direction == "down" and up else 1)
        each_round *= copies if direction == "peer" else 1
    else:  # an uneven delay on the way here can bunch the messages of several rounds
        rounds = delay + reward + (up if direction == "down" else 0)
        each_round = problem.width * copies
    rounds = min(rounds, problem.rounds)
    needed, usual = rounds * each_round, usual_places(problem, direction, size, edges)
    places = 2 ** (needed - 1).bit_length()  # so that similar delays share a program
    if direction != "reward":
        places = min(places, max(_MOST_PLACES, rounds), _MOST_BYTES // (size * (edges or 1)))
    return places if min(needed, places) > usual else 0


def _known_delay(link: Link | None) -> tuple[int, int]:
    """Return the longest delay, and the part of it that varies. A traced one counts as 0."""
    total = uneven = 0
    for one in Chain((link,) if link else ()).links:
        if not isinstance(delay := one.longest_delay(), jax.core.Tracer):
            rounds = math.ceil(min(float(delay), 2**31))  # type: ignore[arg-type]
            total += rounds
            uneven += 0 if isinstance(one, Delayed) and one.law == "fixed" else rounds
    return total, uneven


@jax.jit(static_argnames="direction")  # only traced, and `jit` remembers the shapes
def _samples(networked: Networked, problem: Problem, direction: str) -> list[tuple[Any, jax.Array]]:
    """Return each kind of message that may wait, with an array as long as it has copies."""
    inner, key = networked._inner(problem), random.seed_key(0)
    kinds = kinds_sent(networked.algorithm, inner, [direction], key)
    return [(without_shortcuts(x.message), jnp.zeros(x.copies)) for x in kinds if x.waits]
