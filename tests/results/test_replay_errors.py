"""Errors and intervals on logs, against the truth behind many seeded logs."""

from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import xarray as xr

import fedjax_bandits as fb
from fedjax_bandits.results.means import difference, sample_of
from fedjax_bandits.results.runs import curves
from fedjax_bandits.storage.dataset import build_dataset

RATIO = "reward_per_accepted"
RELEASE_2 = Path(__file__).with_name("version2_log.nc")

pytestmark = pytest.mark.filterwarnings("error")


def replay(choices, actions, rewards, messages=0, family=None):
    """Build the result of {label: the arms chosen, over (seed, row)} on a uniform logger's rows.

    `actions` and `rewards` are one log, or have the axes (label, 1, row) for a log each.
    """
    accepted, length = np.array(list(choices.values())) == actions, actions.shape[-1]
    groups = np.eye(64)[np.arange(length) % 64]
    counts, sums = ((rows @ groups)[:, :, None] for rows in (accepted, accepted * rewards))
    runs = np.zeros(accepted.shape[:2])
    traffic = (runs + np.reshape(messages, (-1, 1)))[..., None, None] * [1, 0, 0]
    return build_dataset(
        labels=list(choices),
        families=[(family or {}).get(label, label) for label in choices],
        seeds=list(range(runs.shape[1])),
        rounds=np.array([length]),
        curves={
            "regret": runs[..., None] + np.nan,
            "pulls": runs[..., None] + length,
            "reward": sums.sum(-1),
            "accepted": counts.sum(-1),
            "reward_by_group": sums,
            "accepted_by_group": counts,
            "lowest_reward": runs + rewards.min(axis=-1),
            "highest_reward": runs + rewards.max(axis=-1),
            **dict.fromkeys(["messages", "scalars", "bits"], traffic),
            **dict.fromkeys(["rounding_risk", "failed_round"], runs),
        },
        failed=runs > 0,
        swept={},
        settings={},
        device="cpu",
        dtype="float64",
        agents=1,
        versions={"jax": "0.1"},
    )


def coverage(results, truth):
    """Return how often each mean's interval holds the truth, then each gap's from the first entry.

    The logs become entries of one result, since a call of `summary` for each would take minutes.
    """
    joined = xr.concat(results, "algorithm", coords="minimal", compat="override", join="exact")
    labels = [str(number) for number in range(joined.sizes["algorithm"])]
    joined = joined.assign_coords(algorithm=labels, family=("algorithm", labels))
    sample = sample_of(curves(joined).isel(round=-1), RATIO).drop_vars(["algorithm", "family"])
    firsts = sample.isel(algorithm=np.arange(len(labels)) // len(truth) * len(truth))
    gaps, means = difference(sample, firsts, 0.95), fb.summary(joined)
    public = fb.compare(joined.isel(algorithm=slice(len(truth))), "0", metric=RATIO)
    assert public["ci_low"].tolist() == pytest.approx(gaps.low.values[1 : len(truth)])

    def rate(low, high, values):
        low, high = (np.reshape(np.asarray(limit), (-1, len(truth))) for limit in (low, high))
        return ((low <= values) & (values <= high)).mean(axis=0)

    of_gaps = rate(gaps.low, gaps.high, truth - truth[0])[1:]
    return np.append(rate(means["ci_low"], means["ci_high"], truth), of_gaps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("means", "rows", "noise"),
    [([0.3, 0.5], 1000, None), ([0.012, 0.006, 0.003], 3000, None), ([2, 5, 3], 600, 1)],
    ids=["clicks", "rare clicks", "normal"],
)
def test_intervals_cover_at_their_rate(means, rows, noise):
    rng, means = np.random.default_rng(0), np.array(means)

    def entries_of_one_log():
        actions = rng.integers(0, len(means), rows)
        rewards = rng.normal(means[actions]) if noise else rng.binomial(1, means[actions])
        first = np.zeros((4, rows), int)
        half = first + rng.integers(0, 2, rows)  # it shares half of its rows with each fixed arm
        choices = (first, first + 1, half, rng.integers(0, len(means), first.shape))
        return [(arms, actions[None], rewards[None]) for arms in choices]

    results = []
    for _ in range(10):  # 500 logs in all
        entries = [entry for _ in range(50) for entry in entries_of_one_log()]
        arms, actions, rewards = map(np.array, zip(*entries, strict=True))
        results.append(replay({str(n): own for n, own in enumerate(arms)}, actions, rewards))
    rates = coverage(results, np.array([means[0], means[1], means[:2].mean(), means.mean()]))
    assert rates.min() >= 0.91, rates
    assert 0.935 <= rates.mean() <= 0.97, rates


@pytest.mark.slow
@pytest.mark.parametrize("rate", [0.3, 0.02])
def test_learners_on_pure_noise_have_a_winner_on_one_log_in_twenty(rate, no_edits):
    rng, results = np.random.default_rng(1), []
    learners = {"bold": fb.OFUL(beta=1), "shy": fb.OFUL(beta=0.3), "random": fb.UniformRandom()}
    for _ in range(150):
        contexts, actions = rng.normal(size=(1500, 2)), rng.integers(0, 3, 1500)
        log = fb.envs.Logged(contexts, actions, rng.random(1500) < rate, 1 / 3)
        sizes = {"rounds": 1500, "seeds": 3, "record": 1}
        results.append(fb.simulate(learners, log, fb.arrivals.Uniform(2), **sizes))
    rates = coverage(results, np.full(3, rate))
    assert rates.min() >= 0.9, rates
    assert 0.93 <= rates.mean() <= 0.975, rates


@pytest.fixture
def log():
    rng = np.random.default_rng(2)
    return rng.integers(0, 2, 6400), rng.normal(size=6400)


def test_shared_rows_cancel_and_equal_seeds_add_nothing(log):
    first = np.zeros((5, 6400), int)
    result = replay({"a": first, "b": first + 1, "near": first + (np.arange(6400) < 64)}, *log)
    errors = fb.summary(result)[f"{RATIO}_se"]
    assert errors["a"] == pytest.approx(3200**-0.5, rel=0.2)
    assert fb.summary(result.sel(seed=0))[f"{RATIO}_se"].tolist() == pytest.approx(list(errors))
    # The 64 rows on which they differ each count for one of them.
    expected = [(2 / 3200) ** 0.5, 64**0.5 / 3200]
    for metric, scale in {RATIO: 1, "reward": 3200}.items():
        found = fb.compare(result, "a", metric=metric)["difference_se"] / scale
        assert found.tolist() == pytest.approx(expected, rel=0.25)


def test_a_run_without_a_click_has_wilsons_interval(log):
    actions, _ = log
    row = fb.summary(replay({"a": np.zeros((3, 6400))}, actions, actions)).loc["a"]
    wilson = scipy.stats.binomtest(0, int(row["accepted"])).proportion_ci(method="wilson")
    assert [row["ci_low"], row["ci_high"]] == pytest.approx(list(wilson), rel=0.2)
    assert row[f"{RATIO}_se"] == pytest.approx(2**0.5 / row["accepted"], rel=0.2)


def test_bands_and_tables_show_the_summarys_error(log):
    result = replay({"a": np.zeros((3, 6400), int)}, *log)
    mean, error = fb.summary(result).loc["a", [RATIO, f"{RATIO}_se"]]
    for spread in ("se", "sd"):  # equal seeds are worth one
        band = fb.plot(result, error=spread).axes[0].collections[0].get_paths()[0].vertices
        assert np.unique(band[:, 1]) == pytest.approx([mean - error, mean + error])
    bar = fb.plot(result, x="messages").axes[0].containers[0].lines[2][1].get_segments()[0]
    assert bar[:, 1] == pytest.approx([mean - error, mean + error])
    assert rf"\pm {error:.3f}$" in fb.table(fb.summary(result))
    with pytest.raises(ValueError, match="a mean already"):
        fb.plot(result, per="round")


def test_a_sweep_read_at_a_cost_keeps_the_noise_of_its_rows(log):
    first = np.zeros((2, 6400), int)
    choices = {"F(1)": first, "F(2)": first + 1, "mine": first}
    result = replay(choices, *log, messages=[9, 999, 99], family={"F(1)": "F", "F(2)": "F"})
    halfway = fb.compare(result, "F", metric=RATIO, at_equal="messages").loc["mine"]
    whole = fb.compare(result, "F(2)", metric=RATIO).loc["mine"]
    assert halfway[:2].tolist() == pytest.approx(list(whole[:2] / 2), rel=0.01)


def test_best_reports_on_rows_that_did_not_pick_it():
    rng = np.random.default_rng(3)
    logs = [(rng.integers(0, 10, 2560), rng.normal(size=2560)) for _ in range(20)]
    # Each log has a sweep of its own, with an entry for each arm.
    choices = {f"F{n}({arm})": np.full((2, 2560), arm) for n in range(20) for arm in range(10)}
    actions, rewards = (np.repeat(rows, 10, axis=0)[:, None] for rows in zip(*logs, strict=True))
    family = {label: label.partition("(")[0] for label in choices}
    reported = fb.summary(fb.best(replay(choices, actions, rewards, family=family), tune=1))
    assert len(reported) == 20
    mean, error, accepted = reported[[RATIO, f"{RATIO}_se", "accepted"]].mean()
    assert abs(mean) < 0.05  # on the same rows, the best of ten would get 1.54 / 16
    assert [error, accepted] == pytest.approx([128**-0.5, 128], rel=0.1)


def test_a_log_of_version_2_opens_and_says_why_it_has_no_errors(tmp_path):
    stored, result = xr.load_dataset(RELEASE_2), fb.load(RELEASE_2)
    assert stored.attrs["format_version"] == 2
    assert all(result[name].equals(stored[name]) for name in stored)
    fb.save(result, tmp_path / "again.nc")
    assert fb.load(tmp_path / "again.nc").identical(result)
    cause = "did not record the rows"
    with pytest.warns(UserWarning, match=cause):
        rows = fb.summary(stored)
    final = stored.isel(round=-1, seed=0)
    assert rows[RATIO].tolist() == (final["reward"] / final["accepted"]).values.tolist()
    assert rows[[f"{RATIO}_se", "ci_low", "ci_high"]].isna().all(axis=None)
    with pytest.warns(UserWarning, match=cause):
        gaps = fb.compare(result, "OFUL(beta=1)", metric=RATIO)
    assert gaps.dropna(axis=1).columns.tolist() == ["difference", "seeds"]
    with pytest.warns(UserWarning, match=cause):
        fb.plot(result)
    with pytest.raises(ValueError, match=cause):
        fb.best(result, tune=1)


@pytest.fixture
def with_own_numbers():
    rng = np.random.default_rng(0)
    choices = {label: rng.integers(2, size=(4, 640)) for label in "ab"}
    log = rng.integers(2, size=(2, 640))
    result = replay(choices, *log, messages=[1, 2], family=dict.fromkeys("ab", "F"))
    return result.assign(clicks=result["reward"], energy=result["accepted"])


def test_a_users_number_gets_no_error_from_the_seeds(with_own_numbers):
    result = with_own_numbers
    with pytest.warns(UserWarning, match="no error of clicks"):
        rows = fb.summary(result)
    assert rows["clicks"].tolist() == rows["reward"].tolist()
    assert rows["clicks_se"].isna().all()
    with pytest.warns(UserWarning, match="no error of clicks"):
        row = fb.compare(result, "a", metric="clicks").loc["b"]
    assert row.dropna().to_dict() == {"difference": rows["reward"].diff()["b"], "seeds": 4}
    with pytest.warns(UserWarning, match="no error of a slope"):
        row = fb.slope(result.assign_coords(k=("algorithm", [1.0, 2])), "k", "clicks").iloc[0]
    assert list(row.dropna().index) == ["slope", "points", "seeds"]
    with pytest.warns(UserWarning, match="no error of clicks"):
        assert not fb.plot(result, "clicks").axes[0].collections
    with pytest.warns(UserWarning, match="no error of energy"):
        (bars,) = fb.plot(result, x="energy").axes[0].containers
    assert (bars.has_xerr, bars.has_yerr) == (False, True)


def test_a_users_number_can_only_be_a_cost_in_tuning(with_own_numbers):
    result = with_own_numbers.assign_attrs(better_clicks="higher")
    for call in (
        lambda: fb.best(result, 2, metric="clicks"),
        lambda: fb.best(result, 2, at_most={"clicks": 1000}),
        lambda: fb.front(result, metric="clicks", tune=2),
    ):
        with pytest.raises(ValueError, match="cannot tune a log on clicks"):
            call()
    tuned = fb.best(result, 2, at_most={"energy": 640}), fb.front(result, cost="energy", tune=2)
    for one in tuned:
        with pytest.warns(UserWarning, match="clicks counts all rows of the log, also those"):
            assert {"clicks", "energy"} & set(fb.summary(one)) == {"energy"}
        with pytest.raises(ValueError, match="metric cannot be clicks"):
            fb.compare(one, "F", metric="clicks")
