"""Fronts, large sweeps and scaling laws, on results that are built by hand."""

import itertools
import math

import numpy as np
import pytest
from matplotlib.figure import Figure

import fedjax_bandits as fb
from fedjax_bandits.storage.dataset import along
from tests.plotting.test_plots import legend_texts, lines

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def search(make_result):
    def make(count, scale=1, **options):
        """A random search. Return it, with each entry's alpha, cost and regret by seed."""
        rng = np.random.default_rng(count)
        alpha, beta = rng.uniform(1, 9, (2, count)).round(4)
        cost = 4 * rng.permutation(np.arange(1, count + 1))
        regret = scale * (1000 / cost[:, None] ** 0.5 + rng.uniform(0, 60, (count, 1)) + [0, 2])
        labels = [f"F(alpha={a}, beta={b})" for a, b in zip(alpha, beta, strict=True)]
        result = make_result(
            dict(zip(labels, zip(regret, cost, strict=True), strict=True)) | {"A": ([90, 92], 0)},
            families=dict.fromkeys(labels, "F"),
            swept={"alpha": [*alpha, np.nan], "beta": [*beta, np.nan]},
            **options,
        )
        return result, alpha, cost, regret

    return make


@pytest.fixture
def by_agents(make_result):
    """Regret is 3 sqrt(agents) for A, and the agents themselves for B. B sends nothing."""
    each = {f"M={m}": {"A": ([3 * m**0.5] * 2, 8 * m), "B": ([m, m], 0)} for m in (1, 4, 16)}
    results = {label: make_result(entries) for label, entries in each.items()}
    return along("arrivals", results, {"agents": [1, 4, 16]})


def unbeaten(costs, values):
    points = sorted(zip(costs, values, strict=True))
    return [(c, v) for c, v in points if not any(x < c and y <= v for x, y in points)]


@pytest.mark.parametrize("count", [8, 200])
def test_a_random_search_is_faint_points_under_its_front(search, count):
    result, _, cost, regret = search(count)
    figure = fb.plot(result, x="messages")
    assert legend_texts(*figure.legends) == [f"F, front of {count}", "A"]
    front, faint = figure.axes[0].lines[0], figure.axes[0].collections[0]
    np.testing.assert_allclose(front.get_xydata(), unbeaten(cost, regret.mean(axis=1)))
    np.testing.assert_allclose(faint.get_offsets(), np.column_stack([cost, regret.mean(axis=1)]))
    assert faint.get_alpha() <= 0.3
    gains = fb.plot(result, "reward", x="messages").axes[0].lines[0]
    np.testing.assert_array_equal(gains.get_xdata(), front.get_xdata())


def test_a_large_grid_is_one_line_unless_it_joins_problems(make_result):
    def grid(side, **options):
        points = list(itertools.product(range(1, side + 1), repeat=2))
        sweep = {f"F(a={a}, b={b})": ([100 / a + b], 4 * a) for a, b in points}
        swept = dict(zip("ab", np.transpose(points), strict=True))
        return make_result(sweep, families=dict.fromkeys(sweep, "F"), swept=swept, **options)

    assert len(fb.plot(grid(4), x="messages").axes[0].lines) == 4
    (line,) = fb.plot(grid(5), x="messages").axes[0].lines
    assert line.get_xydata().tolist() == [[4 * a, 100 / a + 1] for a in range(1, 6)]
    joined = grid(5)
    joined["run_settings"][:5] = grid(5, agents=9)["run_settings"][:5]
    assert not any("front" in label for label in lines(fb.plot(joined, x="messages").axes[0]))


def test_a_few_words_stay_named_points(make_result):
    described = {f"F(graph={word})": {"graph": word} for word in ("ring", "star")}
    entries, families = dict.fromkeys(described, ([1], 8)), dict.fromkeys(described, "F")
    figure = fb.plot(make_result(entries, families=families, algorithms=described), x="messages")
    assert legend_texts(*figure.legends) == ["F, graph=ring", "F, graph=star"]


def test_a_front_is_one_line_in_its_own_plane_on_the_other_seeds(search):
    result, _, cost, regret = search(200)
    result = result.assign(energy=3 * result["messages"].sum("direction"))
    for name, factor, text in [("scalars", 10, "Scalars"), ("energy", 3, "Energy")]:
        (ax,) = fb.plot(fb.front(result, cost=name, tune=[0])).axes
        expected = np.array(unbeaten(factor * cost, regret[:, 0])) + np.array([0, 2])
        assert (list(lines(ax)), ax.get_xlabel()) == (["F", "A"], text)
        np.testing.assert_allclose(lines(ax)["F"].get_xydata(), expected)
    assert fb.plot(fb.front(result, metric="reward")).axes[0].get_ylabel() == "Cumulative reward"


def test_a_tuned_entry_takes_the_text_of_its_sweep(search):
    tuned = fb.best(search(8)[0], tune=1)
    assert legend_texts(*fb.plot(tuned, labels={"F": "Ours"}).legends) == ["Ours", "A"]


def test_curves_of_a_large_sweep_lie_behind_the_best_that_did_not_fail(search):
    result, _, cost, regret = search(30)
    first, second = regret.mean(axis=1).argsort()[:2]
    result = search(30, failed=[(result["algorithm"].values[first], 0)])[0]
    figure = fb.plot(result)
    assert legend_texts(*figure.legends) == ["F, best of 30 (1 of 60 runs failed)", "A"]
    ends = [ax.lines[0].get_ydata()[-1] for ax in figure.axes]
    assert ends == pytest.approx([regret[second].mean(), cost[second]])
    assert len(figure.axes[0].collections[0].get_segments()) == 30


def test_against_a_setting_the_line_joins_the_best_of_each_range(search):
    result, alpha, _, regret = search(80)
    line = lines(fb.plot(result, x="alpha").axes[0])["F, best of 80"]
    best = [own[regret[own, 0].argmin()] for own in alpha.argsort().reshape(8, 10)]
    np.testing.assert_allclose(line.get_xydata().T, [alpha[best], regret[best].mean(axis=1)])


def test_a_large_sweep_over_problems_is_the_best_on_each(search):
    results = {f"M={m}": search(30, scale=m)[0] for m in (1, 2)}
    result = along("arrivals", results, {"agents": [1, 2]})
    line = lines(fb.plot(result, x="agents").axes[0])["F, best of 30"]
    np.testing.assert_allclose(
        line.get_ydata(), search(30)[3].mean(axis=1).min() * np.array([1, 2])
    )
    assert [list(lines(ax)) for ax in fb.plot(fb.front(result)).axes] == [["F", "A"]] * 2
    with pytest.raises(ValueError, match="each agents has its own front"):
        fb.plot(fb.front(result), x="agents")


def test_a_fit_gives_its_slope_and_its_line(by_agents):
    figure = fb.plot(by_agents, x="agents", fit=True)
    (ax,) = figure.axes
    assert legend_texts(*figure.legends) == ["A, slope 0.50", "B, slope 1.00"]
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    x, y = ax.lines[2].get_xydata().T
    np.testing.assert_allclose([x[0], x[-1], *y], [1, 16, *3 * x**0.5])
    silent = fb.plot(by_agents, "messages", x="agents", fit=True)
    assert legend_texts(*silent.legends) == ["A, slope 1.00", "B, slope undefined"]
    panels = fb.plot(by_agents.sel(algorithm=["A"]), fit=True)
    assert legend_texts(*panels.legends) == ["A, slopes 1.00 / 1.00 / 1.00"]


def test_a_bound_is_read_at_the_values_drawn(by_agents):
    bounds = {"Root": math.isqrt, "Square": np.square}  # the first takes only an int
    (ax,) = fb.plot(by_agents, x="agents", bound=bounds, labels={"Root": "Theorem 1"}).axes
    assert lines(ax)["Theorem 1"].get_xydata().tolist() == [[1, 1], [4, 2], [16, 4]]
    assert ax.get_ylim()[1] > 256
    ax = Figure().subplots()
    fb.plot(by_agents, bound=lambda t: 1 / t, per="round", ax=ax)
    assert [line.get_label() for line in ax.lines].count("Bound") == 1


def test_a_fit_or_a_bound_that_cannot_be_drawn_names_the_cause(by_agents, result):
    with pytest.raises(ValueError, match="fit needs a line of two or more points"):
        fb.plot(by_agents.isel(arrivals=[0]), x="agents", fit=True)
    with pytest.raises(ValueError, match="a fit or a bound needs finite numbers"):
        fb.plot(by_agents, x="arrivals", bound=math.sqrt)
    with pytest.raises(ValueError, match="one number for each round, but 'Bound' gave"):
        fb.plot(result, bound=lambda t: None)
    with pytest.raises(ValueError, match="fit needs one line an algorithm"):
        fb.plot(result.assign(own=result["regret"].expand_dims(agent=2, axis=-1)), "own", fit=True)


@pytest.mark.parametrize("last", [48, 300, 2000, 100_000])
def test_log_ticks_are_plain_and_apart_in_a_narrow_panel(result, last):
    figure = fb.plot(result.assign_coords(round=[40, last]), "regret", log="xy", width=2.1)
    figure.draw_without_rendering()
    texts = figure.axes[0].get_xticklabels()
    boxes = [text.get_window_extent() for text in texts]
    assert len(texts) >= 2
    assert all(text.get_text().rstrip("k").replace(".", "").isdigit() for text in texts)
    assert all(left.x1 + 2 < right.x0 for left, right in itertools.pairwise(boxes))


def test_a_variable_with_one_value_a_run_is_drawn_against_a_cost_or_a_setting(swept_result):
    regret = swept_result["regret"]
    result = swept_result.assign(late=regret.sel(round=10) - regret.sel(round=5))
    for figure, expected in [
        (fb.plot(fb.front(result, metric="late")), [27.5, 11, 5.5]),
        (fb.plot(result, "late", x="alpha"), [5.5, 11, 27.5]),
    ]:
        assert figure.axes[0].lines[0].get_ydata().tolist() == expected
    with pytest.raises(ValueError, match="late has one value for each run"):
        fb.plot(result, "late")


def test_a_built_in_name_with_a_space_keeps_its_colour(make_result):
    results = (make_result({name: ([1, 2], 0)}) for name in ("PlannedLinUCB", "Planned LinUCB"))
    assert len({fb.plot(one, "regret").axes[0].lines[0].get_color() for one in results}) == 1
