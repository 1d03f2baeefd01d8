import jax
import pytest


@pytest.fixture
def compiles():
    """The names of the programs that JAX compiles during a test."""
    names = []

    def listen(event, seconds, fun_name="", **_):
        if "backend_compile" in event:
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)
