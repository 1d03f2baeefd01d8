"""What MkDocs needs to make the start page from the README, and the reference from the code."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

import fedjax_bandits as fb

_MODULES = {
    "envs": "Environments",
    "arrivals": "Arrivals",
    "links": "Links",
    "graphs": "Graphs",
    "kernels": "Kernels",
    "bounds": "Bounds",
}
_EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


def on_files(files, config):
    pages = {"index.md": _start_page(Path(config.config_file_path).with_name("README.md"))}
    for name, title in _MODULES.items():
        module = getattr(fb, name)
        pages[f"reference/{name}.md"] = _page(title, module, module.__all__)
    names = set(fb.__all__) - set(_MODULES)
    functions = {name for name in names if inspect.isfunction(getattr(fb, name))}
    algorithms = {name for name in names if _is_algorithm(getattr(fb, name))}
    pages["reference/functions.md"] = _page("Functions", fb, functions)
    pages["reference/algorithms.md"] = _page("Algorithms", fb, algorithms)
    pages["reference/classes.md"] = _page("Other classes", fb, names - functions - algorithms)
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))
    return files


def _is_algorithm(member):
    is_built_in = ".algorithms." in member.__module__
    return is_built_in and inspect.isclass(member) and issubclass(member, fb.Algorithm)


def _start_page(readme):
    """Keep the README's links into the manual. The site holds no other files of the project."""
    text = re.sub(r"\[([^]]+)\]\((?!docs/|https?:|#)[^)]+\)", r"\1", readme.read_text("utf-8"))
    return text.replace("](docs/", "](")


def _page(title, module, names):
    entries = [f"::: {module.__name__}.{name}" for name in sorted(names, key=str.lower)]
    return "\n\n".join([f"# {title}", f"These names are in `{module.__name__}`.", *entries])


class Entries(griffe.Extension):
    """Show doctests as code, and give each class its constructor or its fields."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = _EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_class_members(self, *, cls, **_):
        if "component" in [str(decorator.value) for decorator in cls.decorators]:
            cls.set_member("__init__", _constructor(cls))
        elif "NamedTuple" in map(str, cls.bases) and cls.docstring:
            own = [field for field in cls.attributes.values() if "property" not in field.labels]
            fields = "\n".join(field.source for field in own)  # with their shapes and comments
            cls.docstring.value += f"\n\n```python\n{fields}\n```"


def _constructor(cls):
    """A component's constructor is not in its source, so ask the class itself."""
    real = getattr(importlib.import_module(cls.module.path), cls.name)
    parameters = map(_parameter, inspect.signature(real.__init__).parameters.values())
    return griffe.Function("__init__", parameters=griffe.Parameters(*parameters))


def _parameter(real):
    annotation = re.sub(r"\b(\w+\.)+", "", inspect.formatannotation(real.annotation))
    default = f"{type(real.default).__name__}()" if dataclasses.is_dataclass(real.default) else None
    return griffe.Parameter(
        real.name,
        annotation=None if real.annotation is real.empty else annotation,
        kind=griffe.ParameterKind[real.kind.name.lower()],
        default=None if real.default is real.empty else default or repr(real.default),
    )
