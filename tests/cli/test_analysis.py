"""Tuning, figures and tables, from an experiment file and from saved results."""

import math
import re
from pathlib import Path

import pytest
import xarray as xr
from scipy import stats

import fedjax_bandits as fb
from fedjax_bandits.cli import folder
from fedjax_bandits.cli.bounds import read_bounds
from fedjax_bandits.cli.experiment_file import read_experiment
from fedjax_bandits.cli.summary_file import read_summary, summarise
from tests.cli.calling import PROBLEM, call, refusal
from tests.results.by_hand import make_result, swept, swept_result  # noqa: F401

SEARCH = """
[algorithms.OFUL.sample]
count = 4
seed = 3
beta = { type = "loguniform", low = 0.1, high = 10 }
ridge = [1, 2]
"""
ANALYSIS = """
[best]
tune = 1
at_most = { messages = 1000 }
[front]
cost = "bits"
[figures.law]
of = "best"
from_round = 10
fit = true
error = "none"
bound = { type = "power", exponent = 0.5, coefficient = 3, label = "Theorem 1" }
[tables.law]
type = "slope"
x = "round"
y = "messages"
columns = ["slope"]
"""


def read(text):
    Path("s.toml").write_text(text)
    return read_experiment(Path("s.toml"))


@pytest.fixture
def figures(monkeypatch):
    """The figures that commands save, by name. None is rendered."""
    saved = {}

    def keep(figure, path):
        saved[path.stem] = figure.axes[0]
        path.write_text("figure")

    monkeypatch.setattr(folder, "save_figure", keep)
    return saved


def test_a_file_draws_the_search_that_the_library_draws():
    wanted = fb.sample(fb.OFUL(), 4, seed=3, beta=stats.loguniform(0.1, 10), ridge=[1, 2])
    assert list(read(PROBLEM + SEARCH).job.algorithms) == list(wanted)
    text = SEARCH.replace('"loguniform", low = 0.1, high = 10', '"uniform", low = 5, high = 6')
    assert all(5 <= one.beta <= 6 for one in read(PROBLEM + text).job.algorithms.values())
    crowds = 'agents = 2, sample = { count = 2, agents = { type = "integers", low = 2, high = 3 } }'
    study = read(PROBLEM.replace("agents = 2", crowds) + "algorithms.OFUL = {}").study
    assert {job.problem.agents for job in study.jobs} == {2, 3}


@pytest.mark.slow
def test_a_file_tunes_as_the_library_does_and_keeps_its_runs_if_the_budget_is_too_low(
    figures, no_figures, monkeypatch
):
    Path("s.toml").write_text(PROBLEM + SEARCH + ANALYSIS.replace("1000", "1"))
    assert re.search(
        "best: no entry of OFUL meets the budget.*runs are kept", refusal("run s.toml")
    )
    monkeypatch.setattr("fedjax_bandits.simulation.runner.play_batch", None)
    Path("s.toml").write_text(PROBLEM + SEARCH + ANALYSIS)
    call("run s.toml")

    result = fb.load("results/s.nc")
    tuned = fb.best(result, 1, at_most={"messages": 1000})
    xr.testing.assert_identical(fb.load("results/s_best.nc"), tuned)
    xr.testing.assert_identical(fb.load("results/s_front.nc"), fb.front(result, cost="bits"))
    assert Path("results/s_best.tex").read_text() == fb.table(tuned)
    slopes = fb.slope(result, "round", "messages")
    assert Path("results/s_law.tex").read_text() == fb.table(slopes[["slope", "slope_se"]])
    assert figures["s_front"].get_xlabel() == "Bits"
    fitted, _, bound = figures["s_law"].lines
    late = fb.slope(tuned.sel(round=slice(10, None)), "round")["slope"].item()
    assert fitted.get_label().endswith(f"slope {late:.2f}")
    assert (bound.get_label(), *bound.get_xydata()[0]) == ("Theorem 1", 10, 3 * math.sqrt(10))
    written = {file.name.removeprefix("s") for file in Path("results").glob("s_*")}
    assert written == set(read_experiment(Path("s.toml")).analysis.file_endings())

    assert "Already done" in call("run s.toml")
    Path("s.toml").write_text(PROBLEM + SEARCH + ANALYSIS.replace("1000", "2000"))
    assert "from other settings" in refusal("run s.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("count = 4", "", r"OFUL\.sample needs count"),
        ("count = 4", "count = 0", r"OFUL\.sample: count must be"),
        ("low = 0.1", "low = 0", r"sample\.beta: low must be"),
        ("high = 10", "high = 0.01", r"sample\.beta: high must be a finite number above 0\.1"),
        ('"loguniform"', '"log-uniform"', "did you mean 'loguniform'"),
        ('type = "loguniform",', "", r"sample\.beta needs a key type"),
        (".sample]", ".sweep]", "write sample in place of sweep"),
        ("[best]", "[algorithms.OFUL.sweep]\n[best]", "sweep or sample, not both"),
        ("tune = 1", "", "best: best needs tune"),
        ("tune = 1", "tune = 2", "best: tune must take some of the result's 2 seeds"),
        ("at_most", "budget", r"best\.budget: best has no such setting"),
        ("messages = 1000", "mesages = 1000", "best: each key of at_most .* 'messages'"),
        ("messages = 1000", 'messages = "1k"', r"best\.at_most\.messages must be a number"),
        ('cost = "bits"', 'metric = "hits"', "front: metric must be"),
        ("[figures.law]", '[figures."../law"]', "goes into a file's name"),
        ("[best]\ntune = 1", "[tables.x]", r"figures\.law\.of is 'best', but the file has no"),
        ("from_round = 10", "from_round = 31", "figures.law: .* the last round is 30"),
        ("from_round = 10", "from_round = 30", "figures.law: fit needs a line of two"),
        ("fit = true", 'only = ["oful"]', "figures.law: each of only must be"),
        ("fit = true", 'x = "agents"', "figures.law: x must be"),
        ("fit = true", 'ax = "a"', r"figures\.law\.ax: plot has no such setting"),
        ("fit = true", r"math = true" "\n" r"labels.round = '$\no$'", "figures.law: "),
        ("exponent = 0.5,", "", "leave out just the one .* leaves out x, exponent"),
        ("coefficient = 3", "coefficient = -3", "figures.law: power: coefficient must be"),
        ('"slope"\n', '"slopes"\n', r"tables\.law\.type must be"),
        ('["slope"]', '["regret"]', "tables.law: each of columns must be"),
    ],
)
def test_a_mistake_is_found_as_the_file_is_read(old, new, message):
    with pytest.raises(ValueError, match=rf"(?s)s\.toml.*{message}"):
        read((PROBLEM + SEARCH + ANALYSIS).replace(old, new))


def test_a_bound_runs_along_the_argument_that_is_left_out_or_is_named_like_x():
    sizes = {"type": "fedlinucb_messages", "pulls": 6, "dim": 2}
    tables = [sizes | {"label": "by agents"}, sizes | {"agents": 3}]
    by_agents, by_alpha = read_bounds("bound", tables, "alpha").values()
    assert (by_agents(4), by_alpha(0.5)) == (2 * (4 + 1) * 5, 2 * (3 + 2) * 5)  # 1 + 2 log2(4) is 5


def test_the_commands_tune_and_draw_a_saved_result(swept_result, figures):  # noqa: F811
    fb.save(swept_result.drop_sel(algorithm="OFUL"), "r.nc")
    assert "F(alpha=1)" in call("best r.nc --tune 1 --at-most messages=100 --out best.nc")
    assert fb.load("best.nc")["regret"].sel(round=10).values.tolist() == [[24], [50], [92]]
    latex = call("table best.nc --label Mine=Ours --label F(alpha=1)=Theirs --only F --only Mine")
    assert re.findall("Theirs|Ours|Isolated", latex) == ["Theirs", "Ours"]

    call("front r.nc --cost messages --tune 1, --out front.nc")
    assert fb.load("front.nc")["seed"].item() == 0
    call("plot front.nc --only F --fit --bound type='power',exponent=-1")
    line, _, bound = figures["front_regret-by-messages"].lines
    assert line.get_xydata().tolist() == [[9, 50], [99, 20], [999, 10]]
    assert bound.get_ydata() == pytest.approx([1 / 9, 1 / 99, 1 / 999])

    call("slope r.nc --x alpha --out slope.csv")
    wanted = fb.table(fb.slope(swept_result, "alpha"), format="csv")
    assert Path("slope.csv").read_text() == wanted

    for command, cause in {
        "best r.nc --tune 1 --out best.nc": "add --overwrite",
        "best r.nc --tune 1 --out best.tex": "must name a .nc file",
        "best r.nc --tune half": "--tune must be a count",
        "best r.nc --tune 1 --at-most 100": "--at-most takes NAME=VALUE",
        "best r.nc --tune 1 --at-most bits=1k": "needs a number for bits",
        "best r.nc --tune 1 --at-most messages=1": "no entry of F meets the budget",
        "slope r.nc --from-round 10": "cannot fit a slope",
        "plot r.nc --bound sqrt": "--bound must be like",
    }.items():
        assert cause in refusal(command)


def test_commands_select_entries_and_a_figure_takes_inches(swept_result):  # noqa: F811
    fb.save(swept_result, "r.nc")
    for command in ("summary r.nc", "best r.nc --tune 1", "front r.nc"):
        printed = call(f"{command} --only F --only OFUL")
        assert [x in printed for x in ("F(alpha=0.1)", "OFUL", "Mine")] == [True, True, False]
    call("plot r.nc --y regret --width 3.5 --out r.svg")
    assert 'width="252pt"' in Path("r.svg").read_text()


def test_the_summary_file_keeps_the_winners(swept_result):  # noqa: F811
    tuned = fb.best(swept("dim", {2: swept_result, 3: swept_result}), 1)
    fb.table(rows := summarise({"all": swept_result, "best": tuned}), "summary.csv")
    found = read_summary(Path("summary.csv"))
    assert found.loc[("best", "F with Box(dim=3)"), "chosen"] == "F(alpha=0.1)"
    assert found["regret"].tolist() == rows["regret"].tolist()
