"""Imports point one way."""

import ast
from pathlib import Path

import fedjax_bandits

ROOT = Path(fedjax_bandits.__file__).parent
LAYERS = [
    ("_jax", "version"),
    ("kernels", "components", "validation"),
    ("interfaces", "data"),
    ("links", "graphs", "arrivals", "storage"),
    ("envs", "network", "bounds"),
    ("algorithms",),
    ("engine", "results"),
    ("simulation", "plotting"),
    ("checking",),
    ("__init__",),
    ("reproductions",),
    ("cli",),
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imported_places(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, place, *_ = f"{prefix}{alias.name}.".split(".")
                if package == "fedjax_bandits":
                    yield place if place in RANK else "__init__"


def test_imports_point_down():
    edges = {
        (path.relative_to(ROOT).parts[0].removesuffix(".py"), place)
        for path in ROOT.rglob("*.py")
        for place in imported_places(path)
    }
    assert ("algorithms", "kernels") in edges
    assert [(a, b) for a, b in edges if a != b and RANK[a] <= RANK[b]] == []
