"""The public surface, as released. A line of `surface.txt` may be added, but never changed.

A callable has one line for each argument, so that a new optional one is an addition too.
Run this file as a script to print today's lines.
"""

import dataclasses
import inspect
from pathlib import Path

import typer

import fedjax_bandits as fb
from fedjax_bandits.cli.commands import app

INTERFACES = (fb.Algorithm, fb.Federated, fb.Environment, fb.Arrivals, fb.UploadRule, fb.Link)


def arguments(name, function):
    for position, argument in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if argument.kind >= argument.KEYWORD_ONLY else position
        shown = "MISSING" if argument.default is dataclasses.MISSING else repr(argument.default)
        default = "" if argument.default is argument.empty else f" = {shown}"
        yield f"{name}({place}: {argument.name}{default})"


def members(name, cls):
    inherited = {key for base in cls.__mro__[1:] if is_public(base) for key in dir(base)}
    if issubclass(cls, INTERFACES) and not is_public(cls):  # its steps are its own business
        inherited |= {key for key in dir(cls) if inspect.isfunction(getattr(cls, key))}
    for key in sorted(set(dir(cls)) - inherited - set(inspect.signature(cls).parameters)):
        if not key.startswith("_"):
            member = getattr(cls, key)
            yield f"{name}.{key}"
            if inspect.isroutine(member):
                yield from arguments(f"{name}.{key}", member)


def is_public(cls):
    return cls in (tuple, object, *INTERFACES)


def surface():
    for module in (fb, fb.arrivals, fb.bounds, fb.envs, fb.graphs, fb.kernels, fb.links):
        for key in module.__all__:
            name = f"{module.__name__}.{key}".replace("fedjax_bandits", "fb")
            value = getattr(module, key)
            yield name
            if callable(value):
                yield from arguments(name, value)
            if inspect.isclass(value):
                yield from members(name, value)
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"fedjax-bandits {name} {option.opts[0]}" for option in command.params)


def test_the_surface_is_as_listed():
    listed = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
    found = set(surface())
    assert sorted(listed - found) == [], "this would break programs written against a release"
    assert sorted(found - listed) == [], "add these lines to surface.txt"


if __name__ == "__main__":
    print(*surface(), sep="\n")
