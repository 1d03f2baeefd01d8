import numpy as np
import pytest

import fedjax_bandits as fb
from tests.reproductions.reproducing import reproduce


@pytest.mark.slow
def test_the_figure_holds_true_runs_and_marks_those_that_were_cut_off():
    outputs = reproduce("best-arm", rounds=5000, seeds=2)
    arms = np.vstack([np.eye(5), [np.cos(0.3), np.sin(0.3), 0, 0, 0]])
    env = fb.envs.Pool.from_arrays(arms[None], arms[0], noise_std=0.3)
    result = fb.simulate(fb.LinGapE(), env, fb.arrivals.Uniform(10), rounds=5000, seeds=2)
    pulls = result["stopping_pulls"].mean().item()

    easy, hard, errors = outputs.figures[""].axes
    assert easy.get_lines()[0].get_xydata().tolist() == [[2 * pulls, pulls]]
    assert {arrow.xy[1] for arrow in hard.texts} >= {5000}
    assert errors.get_ylabel() == "Error rate"
