"""A short job that uses every dependency. The install test runs it in an empty folder."""

from pathlib import Path

import duckdb
import networkx
import numpy as np
import optax
import xarray as xr

import fedjax_bandits as fb


def simulate():
    algorithms = {"OFUL": fb.OFUL(beta=optax.constant_schedule(0.5)), "random": fb.UniformRandom()}
    env = fb.envs.Classification.from_file("table.csv", label="side", passes=10)
    arrivals = fb.arrivals.Uniform(2)
    return fb.simulate(algorithms, env, arrivals, rounds=200, seeds=2, checkpoint="work.npz")


if __name__ == "__main__":
    rows = (f"{x},{'ab'[x % 2]},{'left' if x < 0 else 'right'}\n" for x in range(-10, 10))
    Path("table.csv").write_text("x,kind,side\n" + "".join(rows))
    result = simulate()
    xr.testing.assert_equal(simulate(), result)
    fb.save(result, "result.nc")
    xr.testing.assert_identical(fb.load("result.nc"), result)

    regret = fb.summary(result)["regret"]
    assert regret["OFUL"] < regret["random"] / 2
    assert "OFUL" in fb.compare(result, "random").index
    fb.table(fb.summary(result), "summary.tex")
    assert "OFUL" in Path("summary.tex").read_text()
    fb.plot(result).savefig("regret.pdf")

    long = duckdb.sql("SELECT range AS x, 'ab'[range % 2 + 1] AS y FROM range(300)")
    long.to_parquet("long.parquet")
    long.to_csv("long.csv")
    lines = "".join(f"{x},{y}\n" for x, y in long.fetchall())
    Path("long.arff").write_text(
        f"@relation r\n@attribute x real\n@attribute y string\n@data\n{lines}"
    )
    for name in ("long.parquet", "long.csv", "long.arff"):
        assert fb.envs.Classification.from_file(name, label="y").features.sum() == sum(range(300))

    users, items = np.divmod(np.arange(40), 8)
    assert fb.envs.Ratings(users, items, items % 5, dim=3).item_features.shape == (8, 3)
    assert fb.DecBELUCB(networkx.path_graph(2)).graph == ((0, 1), (1, 0))
