"""The process of one implementation. It answers each line of JSON with a timed call."""

import contextlib
import importlib
import json
import os
import resource
import sys
import time

from benchmarks.jobs import Job


def serve(module_name: str, cores: int | None) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])  # before any thread starts
    module, events = importlib.import_module(module_name), []
    package, jax = sys.modules.get("fedjax_bandits"), sys.modules.get("jax")
    if jax:
        jax.monitoring.register_event_duration_secs_listener(lambda e, *_, **__: events.append(e))
    print(json.dumps({"package": package and package.__file__}), flush=True)

    for line in sys.stdin:
        function, fields = json.loads(line)
        job = Job(**fields | {"algorithms": tuple(fields["algorithms"])})
        events.clear()
        with contextlib.redirect_stdout(sys.stderr):
            began = time.perf_counter()
            result = getattr(module, function)(job)
            seconds = time.perf_counter() - began
        reply = {
            "result": result.tolist(),
            "seconds": seconds,
            "compiles": sum("backend_compile" in event for event in events),
            "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
            "cores": len(os.sched_getaffinity(0)),
            "platform": jax.default_backend() if jax else "cpu",
        }
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]))
