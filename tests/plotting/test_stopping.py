"""Figures of runs that stop."""

import numpy as np
import pytest

import fedjax_bandits as fb
from tests.results.stops_by_hand import N, stopping, swept


def lines(figure):
    return {line.get_label(): line for line in figure.axes[0].get_lines()}


def test_the_default_figure_is_the_share_of_runs_that_have_stopped():
    drawn = lines(fb.plot(stopping()))
    cut = drawn["cut (2 of 5 runs not stopped)"]
    assert cut.get_xydata().tolist() == [[2, 0], [2, 0.2], [3, 0.4], [14, 0.6], [20, 0.6]]
    assert drawn["B (1 of 5 runs wrong)"].get_ydata()[-1] == 1
    assert not drawn["never (5 of 5 runs not stopped)"].get_ydata().any()
    with pytest.raises(ValueError, match="share of runs that have stopped takes no"):
        fb.plot(stopping(), fit=True)


@pytest.mark.parametrize(("x", "place"), [("messages", 100), ("alpha", 1)])
def test_an_entry_without_a_mean_is_an_arrow_and_not_a_point(x, place):
    figure = fb.plot(swept(), x=x)
    line = lines(figure)["F (1 of 20 runs not stopped, 1 of 20 runs wrong)"]
    np.testing.assert_array_equal(line.get_ydata(), [N, 9, 3, 12])
    assert [arrow.xy for arrow in figure.axes[0].texts] == [(place, 24 / 5)]
