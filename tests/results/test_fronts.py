"""Fronts and budgets, against plain loops over results that are built by hand."""

import itertools
import json

import numpy as np
import pytest
import xarray as xr

import fedjax_bandits as fb
from tests.results.by_hand import swept

pytestmark = pytest.mark.filterwarnings("error", "ignore:Left out seeds")


@pytest.fixture
def make_grids(make_result):
    """Build two grids of 4 by 3 on six seeds, whose regret tends to fall as they send more."""

    def make(seed=0, points=None, **options):
        rng = np.random.default_rng(seed)
        points = points or list(itertools.product([1.0, 2.0, 3.0, 4.0], [1.0, 2.0, 3.0]))
        entries, families = {}, {}
        for family, (a, b) in itertools.product("FG", points):
            label, messages = f"{family}(a={a:g}, b={b:g})", 8 * rng.integers(1, 9)
            entries[label] = (rng.uniform(100, 180) - messages + rng.normal(0, 5, 6), messages)
            families[label] = family
        entries["Alone"] = (rng.normal(200, 5, 6), 40)
        values = {"a": [a for a, _ in points], "b": [b for _, b in points]}
        values = {name: [*own, *own, np.nan] for name, own in values.items()}
        return make_result(entries, families=families, swept=values, **options)

    return make


def means(result, name):
    final = result[name].isel(round=-1)
    final = final.sum("direction") if "direction" in final.dims else final
    return final.mean("seed").to_series().to_dict()


def plain_front(result):
    cost, regret = means(result, "scalars"), means(result, "regret")
    kept = [
        x
        for x in cost
        if not any(y[0] == x[0] and cost[y] <= cost[x] and regret[y] < regret[x] for y in cost)
    ]
    return sorted(kept, key=lambda label: ("FGA".index(label[0]), cost[label]))


def labels(result):
    return result["algorithm"].values.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_a_front_holds_the_entries_that_none_beats(make_grids, seed):
    result = make_grids(seed)
    front = fb.front(result)
    assert labels(front) == plain_front(result)
    assert 3 < len(labels(front)) < 20
    xr.testing.assert_equal(front, result.sel(algorithm=labels(front)))
    assert labels(fb.front(result, metric="reward", cost="bits")) == labels(front)
    assert fb.front(front).identical(front)


def test_a_tuned_front_never_sees_the_seeds_that_it_reports(make_grids):
    result = make_grids()
    result["regret"][:, 2:] = make_grids(1)["regret"][:, 2:]
    front = fb.front(result, tune=2)
    assert labels(front) == plain_front(result.sel(seed=[0, 1])) != plain_front(result)
    xr.testing.assert_equal(front, result.sel(algorithm=labels(front), seed=[2, 3, 4, 5]))


def test_failures_and_ties_do_not_join_a_front(make_result):
    entries = {"lucky": ([1, 1], 0), "a": ([4, 6], 8), "tie": ([6, 4], 8), "dear": ([5, 5], 16)}
    families = dict.fromkeys(entries, "F")
    result = make_result(
        entries | {"Broken": ([1, 1], 0)},
        families=families,
        failed=[("lucky", 0), ("Broken", 0), ("Broken", 1)],
    )
    assert fb.summary(fb.front(result))["failed"].to_dict() == {"a": 0, "Broken": 2}


@pytest.mark.parametrize("budget", [24, 40, np.inf])
def test_best_picks_within_the_budget(make_grids, budget):
    result = make_grids().drop_sel(algorithm="Alone")
    result["messages"][:, 3:] = 10**6  # the reported seeds have no say
    cost, regret = (means(result.sel(seed=[0, 1, 2]), name) for name in ("messages", "regret"))
    within = [label for label in cost if cost[label] <= budget]
    expected = [min((x for x in within if x[0] == family), key=regret.get) for family in "FG"]
    for metric in ("regret", "reward"):
        assert labels(fb.best(result, 3, metric=metric, at_most={"messages": budget})) == expected


def test_a_budget_may_bound_regret_and_several_things(swept_result):
    sweep = swept_result.sel(algorithm=swept_result["family"] == "F")
    cheapest = fb.best(sweep, 1, metric="bits", at_most={"regret": 20, "messages": 5000})
    assert labels(cheapest) == ["F(alpha=1)"]
    settings = json.loads(cheapest.attrs["settings"])
    assert (settings["tuned_for"], settings["at_most"]["regret"]) == ("bits", 20)


def test_a_sweeps_name_stands_for_its_winner(swept_result):
    tuned = fb.best(swept_result, 1)
    assert fb.compare(tuned, "F").equals(fb.compare(tuned, "F(alpha=0.1)"))


def test_entries_tuned_for_each_problem_survive_a_merge(make_grids):
    result = swept("dim", {2: make_grids(0), 3: make_grids(3)})
    tuned = fb.best(result, 2, at_most={"messages": 40})
    for parts in (
        [tuned.sel(seed=[2]), tuned.sel(seed=[3, 4, 5])],
        [tuned.sel(algorithm=["F"]), tuned.sel(algorithm=["G", "Alone"])],
    ):
        xr.testing.assert_equal(fb.merge(parts), tuned)
        assert fb.table(fb.merge(parts)) == fb.table(tuned)


def test_a_lone_entry_over_the_budget_is_left_out(swept_result):
    with pytest.warns(UserWarning, match="Left out Mine, OFUL: over the budget"):
        tuned = fb.best(swept_result, 1, at_most={"messages": 50})
    assert labels(tuned) == ["F(alpha=10)", "Isolated"]


@pytest.mark.parametrize(
    ("at_most", "message"),
    [
        ({"messages": 8}, r"no entry of F meets .* least messages is 9, by F\(alpha=10\)"),
        ({"message": 8}, "did you mean 'messages'"),
        ({"messages": np.nan}, "must be a number"),
        ({"messages": "8"}, "must be a number"),
        (100, "such as {'messages': 100}"),
    ],
)
def test_a_bad_budget_is_refused(swept_result, at_most, message):
    with pytest.raises(ValueError, match=message):
        fb.best(swept_result, 1, at_most=at_most)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cost": "scalar"}, "did you mean 'scalars'"),
        ({"metric": "scalars"}, "both are scalars"),
        ({"cost": "reward"}, "less is better"),
        ({"tune": 2}, "leave some"),
    ],
)
def test_front_refuses(swept_result, arguments, message):
    with pytest.raises(ValueError, match=message):
        fb.front(swept_result, **arguments)


def test_a_front_needs_a_sweep(result):
    with pytest.raises(ValueError, match="no sweep"):
        fb.front(result)


def test_a_front_or_its_whole_grid_is_read_at_equal_cost(make_grids):
    result = make_grids()
    front = fb.front(result)
    line = front.sel(algorithm=front["family"] == "F")
    costs, regrets = list(means(line, "scalars").values()), list(means(line, "regret").values())
    at_400 = np.interp(np.log(401), np.log1p(costs), regrets, np.nan, np.nan)
    gap = means(result, "regret")["Alone"] - at_400
    frame = fb.compare(front, "F", at_equal="scalars")
    assert frame.loc["Alone", "difference"] == pytest.approx(gap)
    assert frame.equals(fb.compare(result, "F", at_equal="scalars"))
    against_one = fb.compare(front, "Alone", at_equal="scalars")["difference"]
    assert against_one.index.tolist() == ["F", "G"]
    assert against_one["F"] == pytest.approx(-gap)


def test_a_random_search_is_compared_by_its_front(make_grids):
    search = make_grids(points=np.random.default_rng(0).random((12, 2)).tolist())
    frames = [fb.compare(x, "Alone", at_equal="bits") for x in (search, fb.front(search))]
    assert frames[0].equals(frames[1])
    assert frames[0]["difference"].notna().any()


@pytest.mark.parametrize("has_problems", [False, True])
def test_a_front_survives_a_file_and_a_merge(make_grids, tmp_path, has_problems):
    result = swept("dim", {2: make_grids(0), 3: make_grids(3)}) if has_problems else make_grids()
    front = fb.front(result.drop_sel(algorithm="Alone"), tune=2)
    fb.save(front, tmp_path / "front.nc")
    xr.testing.assert_identical(fb.load(tmp_path / "front.nc"), front)
    halves = fb.merge([front.sel(seed=[4, 5]), front.sel(seed=[2, 3])])
    xr.testing.assert_equal(halves, front)
    assert json.loads(halves.attrs["settings"])["tuned_on_seeds"] == [0, 1]
    joined = fb.merge([result.sel(algorithm=["Alone"], seed=[2, 3, 4, 5]), halves])
    expected = fb.compare(fb.front(result, tune=2), "Alone", at_equal="scalars")
    assert fb.compare(joined, "Alone", at_equal="scalars").equals(expected)


def test_each_swept_problem_has_its_own_front(make_grids):
    parts = {2: make_grids(0), 3: make_grids(3)}
    front = fb.front(swept("dim", parts))
    for dim, part in parts.items():
        env = f"Box(dim={dim})"
        for rows in (fb.summary(front).loc[env], fb.summary(front.sel(env=env))):
            assert sorted(rows.index) == sorted(plain_front(part))
    assert not front["on_front"].all()
    assert fb.best(front, 2)["chosen"].shape == (2, 3)
    of_one = labels(front.sel(algorithm=~front["on_front"].all("env")))[0]
    assert len(fb.summary(front.sel(algorithm=[of_one]))) == 1
    with pytest.raises(ValueError, match=r"no entry of F with Box\(dim=2\) meets"):
        fb.best(front, 2, at_most={"bits": 1})


def test_winners_under_one_budget_are_compared_as_they_are(make_grids):
    result = make_grids()
    tuned = fb.best(result, 3, at_most={"messages": 48})
    frame, costs = fb.compare(tuned, "F", at_equal="messages"), means(tuned, "messages")
    assert frame.pop("baseline_messages").tolist() == [costs.pop(next(iter(costs)))] * 2
    assert frame.pop("mean_messages").to_dict() == costs
    assert frame.equals(fb.compare(tuned, "F"))
    for other in (fb.best(result, 3), fb.best(result, 3, at_most={"bits": 10**6})):
        with pytest.raises(ValueError, match="not under one budget on messages"):
            fb.compare(other, "F", at_equal="messages")


def test_swept_problems_name_their_winners_and_the_front_that_lacks_a_baseline(make_grids):
    parts = {dim: make_grids(dim) for dim in (2, 3)}
    winners = [x for part in parts.values() for x in fb.best(part, 3)["algorithm"].values]
    result = swept("dim", parts)
    assert fb.summary(fb.best(result, 3))["chosen"].tolist() == winners
    baseline = min(set(plain_front(parts[2])) - set(plain_front(parts[3])))
    with pytest.raises(ValueError, match=r"is not on the front with Box\(dim=3\)"):
        fb.compare(fb.front(result), baseline)
