import io
import itertools
import math
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

import fedjax_bandits as fb
from fedjax_bandits.plotting import styles
from fedjax_bandits.plotting.plots import plot
from fedjax_bandits.results.statistics import compare
from fedjax_bandits.storage.descriptions import CODE
from tests.built_in import NAMES

pytestmark = pytest.mark.filterwarnings("error")


def lines(ax):
    return {line.get_label(): line for line in ax.get_lines()}


def look(line):
    return line.get_color(), line.get_linestyle(), line.get_marker()


def legend_texts(legend):
    return [text.get_text() for text in legend.get_texts()]


def test_the_default_shows_regret_and_messages_without_failed_runs(result):
    figure = plot(result)
    regret, messages = figure.axes
    assert [(ax.get_xlabel(), ax.get_ylabel()) for ax in figure.axes] == [
        ("Round", "Cumulative regret"),
        ("Round", "Cumulative messages"),
    ]
    assert legend_texts(*figure.legends) == ["A", "B (1 of 4 runs failed)"]
    assert regret.get_lines()[1].get_xydata().tolist() == [[5, 3], [10, 6]]
    assert messages.get_lines()[1].get_xydata().tolist() == [[5, 40], [10, 80]]


def test_a_notebook_can_show_it_and_pyplot_is_untouched(result):
    settings, open_figures = dict(plt.rcParams.copy().items()), plt.get_fignums()
    figure = plot(result.sel(algorithm="A", seed=0, round=10), "regret")
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert plt.get_fignums() == open_figures
    assert dict(plt.rcParams.copy().items()) == settings


@pytest.mark.parametrize(
    ("options", "last_point", "label", "scale"),
    [
        ({"x": "pulls"}, [20, 5], "Cumulative regret", "linear"),
        ({"per": "round"}, [10, 0.5], "Regret per round", "log"),
        ({"per": "pull", "log": False}, [10, 0.25], "Regret per pull", "linear"),
        ({"per": "agent"}, [10, 1.25], "Regret per agent", "linear"),
        ({"y": "reward"}, [10, 95], "Cumulative reward", "linear"),
        ({"y": "bits", "log": True}, [10, 6400], "Cumulative bits", "log"),
    ],
)
def test_axes(result, options, last_point, label, scale):
    ax = Figure().subplots()
    assert plot(result, ax=ax, **options) is ax.figure
    assert lines(ax)["A"].get_xydata()[-1].tolist() == last_point
    assert (ax.get_ylabel(), ax.get_yscale()) == (label, scale)


@pytest.mark.parametrize(("error", "spread"), [("sd", 3), ("se", math.sqrt(3))])
def test_bands(result, error, spread):
    ax = Figure().subplots()
    plot(result.sel(algorithm="B"), error=error, ax=ax)
    corners = ax.collections[0].get_paths()[0].vertices
    assert np.unique(corners[corners[:, 0] == 10, 1]) == pytest.approx([6 - spread, 6 + spread])


def test_bands_and_legend_can_be_left_out(result):
    ax = Figure().subplots()
    plot(result, error=None, legend=False, ax=ax)
    assert not ax.collections
    assert ax.get_legend() is None


def test_the_trade_off_has_a_line_a_family_and_shows_zero_and_huge_costs(swept_result):
    (ax,) = plot(swept_result, x="messages").axes
    assert list(lines(ax)) == ["F", "Mine", "Isolated", "OFUL"]
    assert lines(ax)["F"].get_xydata().tolist() == [[9, 55], [99, 22], [999, 11]]
    assert ax.get_xscale() == "symlog"
    assert -9 < ax.get_xlim()[0] < 0 < 10**6 < ax.get_xlim()[1]
    across, upright = (bars.get_segments()[0] for bars in ax.containers[1].lines[2])
    np.testing.assert_allclose(across, [[9, 33.5], [99, 33.5]])
    np.testing.assert_allclose(upright, [[54, 17], [54, 50]])


@pytest.mark.parametrize("x", ["round", "messages"])
def test_an_entry_whose_runs_all_failed_is_still_named(result, x):
    figure = plot(result.sel(seed=3), "regret", x=x, per="round")
    figure.savefig(io.BytesIO())
    assert legend_texts(*figure.legends) == ["A", "B (1 of 1 runs failed)"]


def test_a_selection_and_the_trade_off_keep_the_colours(swept_result):
    whole, part, trade_off = (Figure().subplots() for _ in range(3))
    plot(swept_result, ax=whole)
    plot(swept_result.sel(algorithm=["OFUL", "F(alpha=1)"]), ax=part)
    plot(swept_result.sel(algorithm="OFUL"), x="bits", ax=trade_off)
    assert all(look(line) == look(lines(whole)[name]) for name, line in lines(part).items())
    assert lines(trade_off)["OFUL"].get_color() == lines(whole)["OFUL"].get_color()


def test_panels_of_different_results_share_colours(make_result):
    figure = Figure()
    left, right = (half.subplots() for half in figure.subfigures(1, 2))
    plot(make_result({"A": ([1], 0), "B": ([1], 0)}), ax=left)
    assert plot(make_result({"C": ([1], 0), "B": ([1], 0)}), ax=right) is figure
    assert look(lines(left)["B"]) == look(lines(right)["B"])
    assert lines(left)["A"].get_color() != lines(right)["C"].get_color()


def colours(make_result, labels, ax=None):
    ax = ax or Figure().subplots()
    plot(make_result(dict.fromkeys(labels, ([1], 0))), ax=ax, legend=False, error=None)
    return {label: line.get_color() for label, line in lines(ax).items()}


def test_a_built_in_algorithm_keeps_its_colour_and_shares_it_with_no_line(make_result):
    labels = [*"abcdefgh", *styles.BUILT_IN]
    together = colours(make_result, labels)
    assert len(set(together.values())) == len(labels)
    few = colours(make_result, ["OFUL", "mine", "FedLinUCB", "DisBE-LUCB"])
    assert [few[name] for name in ("OFUL", "FedLinUCB", "DisBE-LUCB")] == [
        together[name] for name in ("OFUL", "FedLinUCB", "DisBELUCB")
    ]


def test_every_built_in_algorithm_has_a_colour():
    """A wrapper has none, since one figure may show it around several algorithms."""
    assert set(NAMES) - {"Fourier"} <= set(styles.BUILT_IN) <= set(fb.__all__)


def test_a_new_built_in_algorithm_changes_no_colour(make_result, monkeypatch):
    labels = ["OFUL", "mine", "FedLinUCB", "yours"]
    before = colours(make_result, labels)
    monkeypatch.setattr(styles, "BUILT_IN", {"Added": ("#123456", "o")} | styles.BUILT_IN)
    assert colours(make_result, labels) == before


def test_two_spellings_of_a_name_differ(make_result):
    found = colours(make_result, ["DisBE-LUCB", "DisBELUCB"])
    assert found["DisBE-LUCB"] != found["DisBELUCB"] == styles.BUILT_IN["DisBELUCB"][0]


@pytest.mark.parametrize(
    ("direction", "options", "labels"),
    [
        ("up", {"y": "messages"}, ("Round", "Cumulative messages (up)")),
        (["peer", "up"], {"y": "bits", "per": "pull"}, ("Round", "Bits per pull (up and peer)")),
        (["down"], {"x": "scalars"}, ("Scalars (down)", "Cumulative regret")),
        (["peer", "down", "up"], {"x": "bits", "y": "bits"}, ("Bits", "Cumulative bits")),
    ],
)
def test_a_traffic_axis_names_its_directions(result, direction, options, labels):
    (ax,) = plot(result.sel(direction=direction), **options).axes
    assert (ax.get_xlabel(), ax.get_ylabel()) == labels


def test_a_legend_names_settings_and_a_comparison_takes_those_names(make_result):
    grid = [(bits, step) for bits in (2, 4) for step in (1, 2, 3)]
    sweep = {f"F(bits={bits}, step={step})": ([bits], 4 * step) for bits, step in grid}
    swept = dict(zip(("bits", "step"), np.transpose([*grid, (np.nan, np.nan)]), strict=True))
    result = make_result(sweep | {"A": ([9], 8)}, families=dict.fromkeys(sweep, "F"), swept=swept)
    figure = plot(result, x="messages", colors={"F, swept_bits=4.0": "red"})
    assert legend_texts(*figure.legends) == ["F, bits=2", "F, bits=4", "A"]
    assert lines(figure.axes[0])["F, bits=4"].get_color() == "red"
    for baseline in ("F, bits=4", "F, swept_bits=4.0"):
        assert compare(result, baseline, at_equal="messages").loc["A", "difference"] == 5


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        (["Graph#aa", "Graph#bb"], [[[0]], [[1]]], ["F, part=Graph#aa", "F, part=Graph#bb"]),
        (
            ["f(a=1, b=2)", "g"],
            [{"sha256": "a"}, {"sha256": "b"}],
            ["F, part=f(a=1, b=2)", "F, part=g"],
        ),
        (["ring", "Graph#aa"], ["ring", [[0]]], ["F, part=ring", "F, part=Graph#aa"]),
    ],
)
def test_a_grid_over_objects_has_a_line_for_each(make_result, values, settings, expected):
    described = {
        f"F(part={value}, alpha={alpha})": {"part": part, "alpha": alpha}
        for value, part in zip(values, settings, strict=True)
        for alpha in (1, 2)
    }
    result = make_result(
        dict.fromkeys(described, ([1], 8)),
        families=dict.fromkeys(described, "F"),
        swept={"alpha": [1, 2, 1, 2]},
        algorithms=described,
    )
    assert legend_texts(*plot(result, x="messages").legends) == expected


def test_a_users_digests_of_code_do_not_cut_a_sweep_into_points(make_result):
    described = {
        f"F(size={size})": {"size": size, CODE: {"libraries": "", "digests": {"steps": str(size)}}}
        for size in (1, 2)
    }
    entries, families = dict.fromkeys(described, ([1], 8)), dict.fromkeys(described, "F")
    result = make_result(entries, families=families, swept={"size": [1, 2]}, algorithms=described)
    assert legend_texts(*plot(result, x="messages").legends) == ["F"]


@pytest.mark.parametrize(
    ("format", "font"), [("pdf", b"/FontFile2"), ("ps", b"/FontType 42"), ("eps", b"/FontType 42")]
)
def test_a_saved_figure_embeds_truetype(result, format, font):
    settings, file = dict(plt.rcParams.copy().items()), io.BytesIO()
    plot(result, "regret", error=None).savefig(file, format=format)
    assert font in file.getvalue()
    assert not re.search(rb"/Type3|/FontType 3 ", file.getvalue())
    assert dict(plt.rcParams.copy().items()) == settings


def test_pages_and_the_canvas_hold_no_type_3_font(result):
    figure, pages, direct = plot(result, "regret", per="round"), io.BytesIO(), io.BytesIO()
    with PdfPages(pages) as pdf:
        pdf.savefig(figure)
    figure.canvas.print_figure(direct, format="pdf")
    assert [b"/Type3" in file.getvalue() for file in (pages, direct)] == [False, False]
    assert not any(text.get_path_effects() for text in figure.findobj(plt.Text))


def test_chosen_colours(swept_result):
    ax = Figure().subplots()
    plot(swept_result, x="messages", colors={"F": "grey", "Mine": "red"}, ax=ax)
    assert [lines(ax)[name].get_color() for name in ("F", "Mine")] == ["grey", "red"]


@pytest.mark.parametrize(("one_sweep", "count"), [(False, 20), (True, 10)])
def test_many_long_labels_stay_distinct_and_on_the_page(make_result, one_sweep, count):
    entries = {f"{'a very long label ' * 5}{i}": ([i], 0) for i in range(count)}
    result = make_result(entries, families=dict.fromkeys(entries, "F") if one_sweep else None)
    figure = plot(result, "regret")
    figure.draw_without_rendering()
    assert len({look(line)[:2] for line in figure.axes[0].get_lines()}) == count
    legend = figure.legends[0].get_window_extent()
    assert all(figure.bbox.contains(*corner) for corner in legend.corners())
    assert not legend.overlaps(figure.axes[0].bbox)


@pytest.mark.parametrize("x", ["round", "messages"])
def test_labels_stay_text(make_result, x):
    labels = ["_private", r"$\nonsense^$", "50% & $5", "back\\slash"]
    ax = Figure().subplots()
    plot(make_result({label: ([1, 2], 8) for label in labels}), x=x, ax=ax)
    ax.figure.savefig(io.BytesIO(), format="pdf")
    assert legend_texts(ax.get_legend()) == labels


@pytest.mark.parametrize(
    "name", ["x", "y", "per", "error", "ax", "log", "legend", "math", "fit", "bound"]
)
def test_plot_refuses(result, name):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        plot(result, **{name: "nonsense"})


@pytest.mark.parametrize("x", ["round", "pulls", "messages", "alpha"])
@pytest.mark.parametrize(
    ("log", "scales"), [("x", ("log", "linear")), ("xy", ("log", "log")), ("y", ("linear", "log"))]
)
def test_log_names_the_axes_and_their_ticks_stay_apart(make_result, x, log, scales):
    sweep = {f"F(alpha={alpha})": ([30 + alpha], 400 * alpha) for alpha in (1, 2, 3)}
    result = make_result(sweep, families=dict.fromkeys(sweep, "F"), swept={"alpha": [1, 2, 3]})
    (ax,) = plot(result, "regret", x=x, log=log, width="column").axes
    assert (ax.get_xscale(), ax.get_yscale()) == scales
    ax.figure.draw_without_rendering()
    boxes = [t.get_window_extent() for t in ax.get_xticklabels(which="both") if t.get_text()]
    assert len(boxes) >= 3
    assert not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))


def test_seeds_that_are_nan_are_counted(result):
    stopped = result["regret"].copy()
    stopped[0, :2, 0] = np.nan  # two seeds of A have no value until the last round
    result = result.assign(stopped=stopped, by_agent=stopped.expand_dims(agent=[0, 1], axis=-1))
    notes = ["(2 of 4 runs left out as NaN)", "(1 of 4 runs failed)"]
    assert legend_texts(*plot(result, "stopped").legends) == [f"A {notes[0]}", f"B {notes[1]}"]
    assert legend_texts(*plot(result, "stopped", x="bits").legends) == ["A", f"B {notes[1]}"]
    titles = [ax.get_title() for ax in plot(result, "by_agent").axes[:2]]
    assert titles == [f"A\n{notes[0]}", f"B\n{notes[1]}"]


def test_settings_that_would_do_nothing_are_pointed_out(swept_result):
    with pytest.raises(ValueError, match="width sizes a new figure"):
        plot(swept_result, ax=Figure().subplots(), width="column")
    with pytest.raises(ValueError, match="a map, which takes no log"):
        plot(swept_result.assign(arms=swept_result["pulls"]), "arms", log=True)
    with pytest.warns(UserWarning, match=r"colors has no use for \['oful'\]"):
        plot(swept_result, colors={"oful": "red", "Mine": "blue", "Other": "grey"})
    with pytest.warns(UserWarning, match=r"labels has no use for \['Ours'\]"):
        plot(swept_result, labels={"Ours": "Mine"})
