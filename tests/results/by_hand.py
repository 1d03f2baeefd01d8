"""Fixtures of results that are built by hand, so that no simulation is compiled."""

import numpy as np
import pytest

from fedjax_bandits.storage.dataset import along, build_dataset


def _make_result(
    entries, *, failed=(), families=None, swept=None, algorithms=None, agents=4, first_seed=0, **job
):
    """Build a result from {label: (final regret by seed, final messages by seed)}.

    Rounds 5 and 10 are recorded, and round 5 holds half of each total. There are 2 pulls a
    round. A quarter of the messages go up and the rest down, with 10 scalars in each.
    """
    labels = list(entries)
    totals = np.array([np.broadcast_arrays(*entry) for entry in entries.values()], float)
    regret, total_messages = totals.transpose(1, 0, 2)[..., None] * [0.5, 1]
    up = total_messages // 4
    messages = np.stack([up, total_messages - up, 0 * up], axis=-1).astype(np.int64)
    has_failed = np.zeros(regret.shape[:2], bool)
    for label, seed in failed:
        has_failed[labels.index(label), seed] = True
    seeds = list(range(first_seed, first_seed + regret.shape[1]))
    arrivals = {"type": "Uniform", "agents": agents}
    return build_dataset(
        labels=labels,
        families=[(families or {}).get(label, label) for label in labels],
        seeds=seeds,
        rounds=np.array([5, 10]),
        curves={
            "regret": regret,
            "reward": [50, 100] - regret,
            "pulls": np.broadcast_to([10, 20], regret.shape),
            "messages": messages,
            "scalars": 10 * messages,
            "bits": 320 * messages,
            "rounding_risk": np.zeros(has_failed.shape),
            "failed_round": 3 * has_failed,
        },
        failed=has_failed,
        swept=swept or {},
        settings={
            "algorithms": algorithms or {label: {} for label in labels},
            "arrivals": arrivals,
            "seeds": seeds,
        }
        | job,
        device="cpu",
        dtype="float64",
        agents=agents,
        versions={"jax": "0.1"},
    )


def swept(setting, results):
    """Join {value: result} as a sweep of that setting of the environment."""
    by_label = {f"Box({setting}={value})": result for value, result in results.items()}
    return along("env", by_label, {setting: list(results)})


@pytest.fixture
def make_result():
    return _make_result


@pytest.fixture
def result():
    """Seed 3 of B failed, and its counters hold nonsense."""
    entries = {"A": ([2, 4, 6, 8], [8, 16, 24, 32]), "B": ([3, 6, 9, 1], [80, 80, 80, 10**6])}
    return _make_result(entries, failed=[("B", 3)])


@pytest.fixture
def swept_result():
    """A sweep at 1 + cost = 1000, 10 and 100, an entry within its span, and two beyond it."""
    sweep = {
        "F(alpha=0.1)": ([10, 12], 999),
        "F(alpha=10)": ([50, 60], 9),
        "F(alpha=1)": ([20, 24], 99),
    }
    others = {"Mine": ([17, 50], [99, 9]), "Isolated": ([90, 92], 0), "OFUL": ([5, 7], 10**6)}
    return _make_result(
        sweep | others,
        families=dict.fromkeys(sweep, "F"),
        swept={"alpha": [0.1, 10, 1, np.nan, np.nan, np.nan]},
    )
