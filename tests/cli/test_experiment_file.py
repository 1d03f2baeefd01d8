import inspect
import math
import re
from pathlib import Path

import numpy as np
import optax
import pytest

import fedjax_bandits as fb
from fedjax_bandits.cli import schedules
from fedjax_bandits.cli.experiment_file import read_experiment
from fedjax_bandits.simulation.code_digests import settings_of
from tests.built_in import NAMES

SETTING = """
rounds = 40
seeds = 2
[env]
type = "Pool"
dim = 3
arms = 4
sets = 1
[arrivals]
type = "Everyone"
agents = 5
"""
OFUL = "[algorithms.OFUL]\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, **overrides):
        path = tmp_path / "study.toml"
        path.write_bytes(text.encode())
        return read_experiment(path, **overrides).job

    return write_and_read


def with_env(table, arrivals="agents = 2"):
    return f'rounds = 4\n[env]\n{table}\n[arrivals]\ntype = "Uniform"\n{arrivals}\n'


@pytest.mark.parametrize("name", NAMES)
def test_every_exported_algorithm_and_preset_is_built(read, tmp_path, name):
    cls, setting = getattr(fb, name), SETTING
    if cls is fb.MostPopular:
        (tmp_path / "stars.csv").write_text("u,i,r\n1,1,5\n1,2,3\n2,1,4\n2,2,1\n")
        setting = with_env('type = "Ratings.from_file"\npath = "stars.csv"\ndim = 2')
    extra = {"AsyncLinUCBAM": "shared_dim = 1", "Fourier": 'algorithm.type = "OFUL"'}.get(name, "")
    text = f"{setting}[algorithms.{name}]\n{extra}\n"
    if hasattr(cls, "paper"):
        text += f'[algorithms.theory]\ntype = "{name}.paper"\n'
    built = read(text).algorithms
    assert [type(entry) for entry in built.values()] == [cls] * (1 + hasattr(cls, "paper"))


@pytest.mark.parametrize(
    "algorithm",
    [
        'type = "DisLinUCB"\naggregate = { type = "GeometricMedian" }',
        'type = "Networked"\nalgorithm.type = "DisLinUCB"\n'
        'algorithm.aggregate.type = "GeometricMedian"',
    ],
)
def test_links_wrap_an_algorithm(read, tmp_path, algorithm):
    np.save(tmp_path / "late.npy", np.ones((40, 5)))
    text = f"""{SETTING}[algorithms.slow]
{algorithm}
up = [{{ type = "Lossy", probability = 0 }}, {{ type = "Lying", agents = 2 }}]
down = {{ type = "Lossy", probability = 0 }}
reward = {{ type = "Recorded", delays = {{ type = "array", path = "late.npy" }} }}
buffer = 99
sweep = {{ probability = [0.1, 0.3] }}
"""
    entry = read(text).algorithms["slow(probability=0.3)"]
    assert isinstance(entry.algorithm.aggregate, fb.GeometricMedian)
    assert (entry.up.links[0].probability, entry.down.probability) == (0.3, 0.3)
    assert (entry.up.links[1].agents, entry.reward.delays.shape, entry.buffer) == (2, (40, 5), 99)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("up = 0.1", r"FedLinUCB\.up must be a table such as"),
        ('up = { type = "Delayed" }', "Delayed needs rounds"),
        (
            'up = [{ type = "Lost" }]',
            r"FedLinUCB\.up\[0\]: unknown type 'Lost'; did you mean 'Lossy'",
        ),
        ('up = { type = "Lossy", probability = 2 }', r"FedLinUCB\.up: probability must be"),
        ('peer = { type = "Noisy", std = 1 }', "talk only to the server"),
        ('donw = { type = "Noisy", std = 1 }', "did you mean 'down'"),
    ],
)
def test_a_bad_link_is_named(read, line, cause):
    with pytest.raises(ValueError, match=cause):
        read(f"{SETTING}[algorithms.FedLinUCB]\n{line}\n")


def test_a_wrapper_takes_a_nested_algorithm_whose_preset_gets_the_inner_sizes(read):
    text = (
        with_env('type = "Nonlinear"\nenv = { type = "UniformBox", dim = 2, arms = 3 }')
        + """
[algorithms.Fourier]
features = 16
algorithm = { type = "FedLinUCB.paper", noise_std = 0.3, theta_norm = 1 }
"""
    )
    told = fb.FedLinUCB.paper(agents=2, dim=16, rounds=4, noise_std=0.3, theta_norm=1)
    assert read(text).algorithms["Fourier"].algorithm.beta == pytest.approx(told.beta)


def test_top_level_keys_and_overrides(read):
    text = (
        'record = [10]\ndtype = "float32"' + SETTING.replace("seeds = 2", "seeds = [7, 3]") + OFUL
    )
    job = read(text, rounds=None)
    assert (job.rounds, job.seeds, list(job.record), job.dtype) == (40, [7, 3], [10, 40], "float32")
    job = read(text, rounds=20, seeds=1, dtype="float64")
    assert (job.rounds, job.seeds, job.dtype) == (20, [0], "float64")


def test_nested_parts_and_sweeps(read):
    entries = read(
        SETTING
        + """
        [algorithms."My rule"]
        type = "LinUCB"
        beta = { type = "SelfNormalized", noise_std = 0.2 }
        upload = { type = "DeterminantRule" }
        sweep = { upload.alpha = [0.5, inf], delta = [0.1] }
        [algorithms.OFUL.beta]
        type = "optax.linear_schedule"
        init_value = 2
        end_value = 0
        transition_steps = 10
        """
    ).algorithms
    first, second, oful = entries.values()
    assert next(iter(entries)) == "My rule(upload.alpha=0.5, delta=0.1)"
    assert (first.upload.alpha, second.upload.alpha) == (0.5, math.inf)
    assert (second.beta.noise_std, second.beta.delta) == (0.2, 0.1)
    assert oful.beta(5) == 1


def with_schedule(name, arguments):
    return f'{SETTING}{OFUL}beta = {{ type = "optax.{name}", {arguments} }}'


STEPS = "init_value = 1, boundaries_and_scales = { 100 = 0.5, 20 = 4 }"
ONE = '{ type = "optax.constant_schedule", value = 1 }'
NESTED = f'{{ type = "optax.piecewise_constant_schedule", {STEPS} }}'
CYCLE = "{ init_value = 0, peak_value = 2, warmup_steps = 10, decay_steps = 55 }"


@pytest.mark.parametrize(
    ("name", "arguments", "values"),
    [
        ("piecewise_constant_schedule", STEPS, [1, 4, 2]),
        ("piecewise_interpolate_schedule", STEPS + ', interpolate_type = "linear"', [2.5, 3, 2]),
        (
            "exponential_decay",
            "init_value = 64, transition_steps = 10, decay_rate = 0.5",
            [32, 1, 1 / 64],
        ),
        ("join_schedules", f"schedules = [{ONE}, {NESTED}], boundaries = [30]", [1, 4, 4]),
        ("sgdr_schedule", f"cosine_kwargs = [{CYCLE}, {CYCLE}, {CYCLE}]", [2, 1, 2]),
    ],
)
def test_schedules_with_boundaries_and_parts(read, name, arguments, values):
    beta = read(with_schedule(name, arguments)).algorithms["OFUL"].beta
    assert [float(beta(count)) for count in (10, 60, 120)] == pytest.approx(values)


def test_the_schedules_on_offer_are_those_that_optax_has():
    functions = dict(inspect.getmembers(optax.schedules, inspect.isfunction))
    returns = {name: inspect.signature(f).return_annotation for name, f in functions.items()}
    expected = {f"optax.{name}" for name in returns if returns[name] == optax.Schedule}
    assert set(schedules.constructors()) == expected


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("_schedule", "value = 1", "unknown type"),
        ("constant_schedule", 'value = "1"', "value cannot be text"),
        ("constant_schedule", "value = [1, 2]", "one number a round"),
        ("piecewise_constant_schedule", STEPS.replace("100", "soon"), "some whole rounds"),
        ("piecewise_constant_schedule", STEPS.replace("100", "1.5"), "some whole rounds"),
        ("piecewise_constant_schedule", STEPS.replace("100", "020"), "some whole rounds"),
        ("join_schedules", f"schedules = [{ONE}, {ONE}], boundaries = []", "must list 1 whole"),
        ("join_schedules", "schedules = [1, 2], boundaries = [5]", "one or more tables"),
        ("join_schedules", 'schedules = [{ type = "array" }], boundaries = []', r"\[0\]: unknown"),
        ("sgdr_schedule", "cosine_kwargs = [{ peak = 1 }]", "'peak'"),
    ],
)
def test_a_wrong_schedule_gets_its_place(read, name, arguments, message):
    with pytest.raises(ValueError, match=rf"algorithms\.OFUL\.beta.*{message}"):
        read(with_schedule(name, arguments))


def test_presets_take_the_problems_sizes(read):
    text = '[algorithms.a]\ntype = "FedLinUCB.paper"\n[algorithms.b]\ntype = "DisLinUCB.paper"\n'
    in_turn, at_once = read(SETTING + text).algorithms.values()
    told = fb.FedLinUCB.paper(agents=5, dim=3, rounds=5 * 40, noise_std=0.1)
    assert in_turn.beta == pytest.approx(told.beta, rel=1e-12)
    assert at_once.beta.delta == 1 / (5**2 * 40)


def test_paths_are_relative_to_the_file_and_the_loader_reports(read, tmp_path, capsys):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/fruit.csv").write_text("grams;kind\n1;fig\n9;melon\n2;fig\n8;melon\n")
    table = 'type = "Classification.from_file"\npath = "data/fruit.csv"\nlabel = "kind"'
    assert read(with_env(table) + OFUL).env.classes == ("fig", "melon")
    assert "4 rows, 2 columns" in capsys.readouterr().out


def test_users_of_ratings_are_the_agents_by_default(read, tmp_path):
    (tmp_path / "stars.csv").write_text("u,i,r\n1,1,5\n1,2,3\n2,1,4\n2,2,1\n")
    table = 'type = "Ratings.from_file"\npath = "stars.csv"\ndim = 2'
    assert read(with_env(table, arrivals="") + OFUL).arrivals.agents == 2


def test_arrays_come_inline_or_from_numpy_files_but_never_from_pickles(read, tmp_path):
    features = np.arange(24.0).reshape(4, 2, 3)
    np.save(tmp_path / "x.npy", features)
    table = f'type = "Recorded"\nrewards = {[[0, 1]] * 4}\n'
    text = with_env(table + 'features = { type = "array", path = "x.npy" }') + OFUL
    np.testing.assert_array_equal(read(text).env.features, features)
    np.save(tmp_path / "x.npy", features.astype(object))
    with pytest.raises(ValueError, match=r"env\.features: .*x\.npy must be an array of numbers"):
        read(text)


def test_a_file_saved_on_windows_reads_the_same(read):
    windows = "\ufeff" + (SETTING + OFUL).replace("\n", "\r\n")
    assert settings_of(read(windows)) == settings_of(read(SETTING + OFUL))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rounds", "round", "round: no such key; did you mean 'rounds'"),
        ("[env]", "[environment]", "environment: no such key; did you mean 'env'"),
        ("rounds = 40", "", "rounds is missing"),
        ("40", "4e1", "rounds must be an integer, got 40.0"),
        ("40", "0", "rounds must be an integer, 1 or more"),
        ("40", "forty", r"is not TOML in UTF-8: .*line 2"),
        ("seeds = 2", "seeds = true", "seeds must be an integer or a list"),
        ("seeds = 2", 'baseline = "oful"', "baseline: no entry .* did you mean 'OFUL'"),
        ('"Pool"', '"pool"', "env: unknown type 'pool'; did you mean 'Pool'"),
        ('type = "Pool"', "", "env needs a key type"),
        ("dim = 3", "dims = 3", r"env\.dims: Pool has no such setting; did you mean 'dim'"),
        ("dim = 3", "", "env: Pool needs dim"),
        ("dim = 3", "theta = [1]", 'did you mean type = "Pool.from_arrays"'),
        ("agents = 5", "agents = 0", "arrivals: agents must be"),
        (OFUL, "[algorithms]", "algorithms must be one table for each"),
        (OFUL, "[[algorithms]]", "algorithms must be one table for each"),
        (OFUL, "[algorithms.Async-LinUCB]", "unknown type .* did you mean 'AsyncLinUCB'"),
        (OFUL, "[algorithms.MostPopular]", r"algorithms\.MostPopular: MostPopular needs an env"),
        (OFUL, OFUL + 'type = "simulate"', "unknown type 'simulate'"),
        (OFUL, OFUL + "ridge = 0", r"algorithms\.OFUL: ridge must be"),
        (OFUL, OFUL + "seeds = 3", r"algorithms\.OFUL\.seeds: .* belongs above the first table"),
        (
            OFUL,
            OFUL + 'beta = { type = "SelfNormalized", noise = 1 }',
            r"algorithms\.OFUL\.beta\.noise: .* did you mean 'noise_std'",
        ),
        (OFUL, OFUL + "sweep = { bta = [1] }", r"OFUL\.sweep: .* did you mean 'beta'"),
        (OFUL, OFUL + "sweep = [1, 2]", r"OFUL\.sweep: give a table"),
        (OFUL, OFUL + "sweeps = { beta = [1] }", r"OFUL\.sweeps: .* did you mean 'sweep'"),
        (
            OFUL,
            OFUL + 'sweep.beta = [1]\n[algorithms."OFUL(beta=1)"]\ntype = "Isolated"',
            "another entry is labelled",
        ),
    ],
)
def test_a_mistake_gets_its_place_and_a_fix(read, old, new, message):
    with pytest.raises(ValueError, match=rf"study\.toml.*{message}"):
        read((SETTING + OFUL).replace(old, new))


def test_the_manuals_files_are_read(read, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/experiments.md").read_text()
    synthetic, tuning, networks, wine = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert len(read(tuning).algorithms) == 29
    assert len(read(synthetic).algorithms) == 6
    np.save(tmp_path / "d.npy", np.zeros((2000, 10)))
    assert (
        len(
            read(
                synthetic.partition("[algorithms")[0].replace("baseline", "#") + networks
            ).algorithms
        )
        == 4
    )
    (tmp_path / "data").mkdir()
    (tmp_path / "data/wine.csv").write_text("acid,quality\n" + "1,5\n2,6\n" * 750)
    assert read(wine).env.classes == (5, 6)
