import numpy as np
import pytest

import fedjax_bandits as fb
from fedjax_bandits.engine.setting import check_setting
from fedjax_bandits.reproductions.catalogue import REPRODUCTIONS

SIZES = {"rounds": 100, "seeds": 2}


def only_dducb_on_a_ring(_, entries, env, arrivals, **sizes):
    """Check all entries, but spare the compiling of most by letting them play at random."""
    check_setting(entries, env, arrivals, sizes["rounds"])
    kept = ("DDUCB, graph: ring", "DDUCB, loss")
    entries = {k: one if k.startswith(kept) else fb.UniformRandom() for k, one in entries.items()}
    return fb.simulate(entries, env, arrivals, **sizes)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Data has no positive values")  # random play sends nothing
def test_the_tables_and_the_figure_hold_true_runs():
    outputs = REPRODUCTIONS["graphs"].run(only_dducb_on_a_ring, *SIZES.values())
    algorithms = {"bare": fb.DDUCB(), "lossy": fb.Networked(fb.DDUCB(), peer=fb.links.Lossy(0.5))}
    env = fb.envs.Arms([0.5, 0.5, 1, 0.5, 0.5])
    bare, lossy = fb.summary(fb.simulate(algorithms, env, fb.arrivals.Everyone(16), **SIZES)).regret

    ring = outputs.tables["connectivity"].loc["arms", "DDUCB", "ring"]
    gap = 2 * (1 - np.cos(2 * np.pi / 16)) / 3
    assert ring[["spectral_gap", "regret"]].tolist() == pytest.approx([gap, bare], rel=1e-4)
    losses = outputs.tables["losses"].loc["arms"].loc["DDUCB", "regret"]
    assert losses.loc[[0, 0.5]].tolist() == pytest.approx([bare, lossy])

    by_gap, _, by_loss, linear, *_ = (
        dict(zip(*panel.get_legend_handles_labels()[::-1], strict=True))
        for panel in outputs.figures[""].axes
    )
    assert by_gap["DDUCB"].get_xydata()[1] == pytest.approx([gap, bare], rel=1e-4)
    assert by_loss["DDUCB"].get_xydata()[3] == pytest.approx([0.5, lossy])
    assert set(linear) == {"DLUCB", "RC-DLUCB", "DecBE-LUCB", "Planned LinUCB", "No messages"}
