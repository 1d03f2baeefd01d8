import jax

from fedjax_bandits._jax.linalg import on_cpu
from tests._jax.forms import forms_for


def test_no_trace_outlives_a_change_of_forms():
    traced = jax.jit(lambda: on_cpu())
    with forms_for("cpu"):
        assert traced()
        with forms_for("gpu"):
            assert not traced()
        assert traced()
