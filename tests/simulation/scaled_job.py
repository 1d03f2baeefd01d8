"""One job, for tests that need their own process: `scaled_job.py OUT [option=value ...]`."""

import sys

import jax

import fedjax_bandits as fb


def simulate(rounds=500, **options):
    # Three seeds and three values, which no number of devices here divides evenly.
    algorithms = fb.sweep(fb.FedLinUCB(), alpha=[0.5, 1, 2]) | {"random": fb.UniformRandom()}
    env, arrivals = fb.envs.UniformBox(2, 3), fb.arrivals.Uniform(2)
    return fb.simulate(
        algorithms, env, arrivals, rounds=rounds, record=20, **{"seeds": 3} | options
    )


if __name__ == "__main__":
    options = dict(argument.split("=") for argument in sys.argv[2:])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(options.pop("devices", 1)))
    if "coordinator" in options:
        address = options.pop("coordinator")
        jax.distributed.initialize(
            address, 2, int(options.pop("process")), coordinator_bind_address=address
        )
    numbers = {name: int(options.pop(name)) for name in ("rounds", "seeds") if name in options}
    fb.save(simulate(**numbers, **options), sys.argv[1])
