"""A user's own number in summaries, comparisons and tuning."""

import numpy as np
import pytest
import scipy.stats

import fedjax_bandits as fb
from tests.simulation.small import RANDOM, simulate

pytestmark = pytest.mark.filterwarnings("error")
HITS = np.array([[1, 2, 3, 6], [7, 5, 9, 10**6], [4, 4, 2, 2]])


@pytest.fixture
def result(make_result):
    """Seed 3 of b failed, and its count of hits is nonsense."""
    entries = {"a": ([2, 4, 6, 8], 8), "b": ([3, 6, 9, 1], 80), "c": ([5, 6, 7, 8], 16)}
    result = make_result(entries, failed=[("b", 3)], families=dict.fromkeys(entries, "F"))
    result["hits"] = result["regret"].dims, HITS[..., None] * [0, 1]
    return result


def test_a_summary_and_a_comparison_take_a_tracked_number(result):
    row = fb.summary(result).loc["b"]
    assert row.iloc[-2:].to_dict() == pytest.approx({"hits": 7, "hits_se": 2 / 3**0.5})
    row = fb.compare(result.sel(algorithm=["a", "b"]), "a", metric="hits").loc["b"]
    test = scipy.stats.ttest_rel(HITS[1, :3], HITS[0, :3])
    expected = [5, *test.confidence_interval(), test.pvalue]
    assert row[["difference", "ci_low", "ci_high", "p"]].tolist() == pytest.approx(expected)


def test_tuning_follows_the_direction_of_a_metric(result, tmp_path):
    def picks(result):
        chosen = fb.best(result, 2, metric="hits"), fb.front(result, metric="hits", tune=2)
        return ["".join(own["algorithm"].values) for own in chosen]

    assert picks(result) == ["a", "a"]
    unmarked = result.sel(seed=[0])
    result = result.assign_attrs(better_hits="higher")
    fb.save(fb.merge([unmarked, result.sel(seed=[1, 2, 3])]), tmp_path / "hits.nc")
    with pytest.raises(ValueError, match="disagree on the attribute better_hits"):
        fb.merge([unmarked.assign_attrs(better_hits="lower"), result])
    assert picks(fb.load(tmp_path / "hits.nc")) == ["b", "acb"]
    assert r"& $\mathbf{7.0 \pm 1.2}$" in fb.table(result.sel(seed=[0, 1, 2]))


def test_runs_in_which_a_number_is_nan_are_counted_and_flatter_no_entry(result):
    result["gap"] = result["hits"].isel(round=-1, drop=True).where(lambda hits: hits != 2)
    assert fb.summary(result)["gap_seeds"].tolist() == [3, 3, 2]
    assert fb.best(result, 2, metric="gap")["algorithm"].item() == "c"


def test_a_tracked_number_can_be_the_cost(swept_result):
    result = swept_result.drop_sel(algorithm=["Isolated", "OFUL"])
    result["energy"] = result["messages"].sum("direction")
    frames = [fb.compare(result, "F", at_equal=cost) for cost in ("energy", "messages")]
    assert frames[0].equals(frames[1])
    with pytest.raises(ValueError, match="energy is negative"):
        fb.compare(result.assign(energy=-result["energy"]), "F", at_equal="energy")


def test_a_tracked_name_never_replaces_a_column(result):
    row = fb.summary(result.rename(hits="seeds")).loc["a"]
    assert (row["seeds"], row["tracked_seeds"]) == (4, 3)


def test_a_variable_with_a_further_axis_must_be_reduced(result):
    result["hits"] = result["hits"].expand_dims(agent=[0, 1], axis=-1)
    assert "hits" not in fb.summary(result)
    assert fb.summary(result.sel(agent=1)).loc["a", "hits"] == 3
    with pytest.raises(ValueError, match=r"hits has the axis agent.*mean\('agent'\)"):
        fb.compare(result, "a", metric="hits")
    with pytest.raises(ValueError, match=r"sum\('direction'\)"):
        fb.front(result.assign(energy=2 * result["bits"]), cost="energy")


@fb.component
class Hits(fb.Metric):
    better = "higher"

    def of_pull(self, pull, draw, regret):
        return regret == 0


def test_a_metric_declares_its_direction():
    result = simulate(RANDOM, track=[Hits()])
    frame = fb.summary(result.assign(miss=400 - result["hits"]))
    assert frame.attrs["better"] == {"hits": "higher", "miss": "lower"}
    misspelt = fb.component(type("Misspelt", (Hits,), {"better": "high"}))
    with pytest.raises(ValueError, match=r"Misspelt\.better must be one of lower, higher"):
        simulate(RANDOM, track=[misspelt()])
