"""The entries of a sweep, cut into lines that each trace one curve of regret against cost."""

import json
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from fedjax_bandits.results.labels import swept_texts, value_labels
from fedjax_bandits.results.runs import families, members_of, settings_of
from fedjax_bandits.storage.comparison import ABSENT, differences
from fedjax_bandits.storage.dataset import swept_setting
from fedjax_bandits.storage.settings import known_differences, problem


class Line(NamedTuple):
    """Entries that differ in one setting.

    Attributes:
        key: Its row in a comparison, which names coordinates: `F, swept_bits=2.0`.
        name: Its text in a legend, which names settings: `F, bits=2`.
    """

    key: str
    name: str
    labels: list[str]


def sweep_lines(runs: xr.Dataset) -> list[Line]:
    """Return the lines of every family. A front is one line.

    A grid over several settings is not a single curve. It is cut along the number with the most
    values, into lines named like `FedLinUCB, beta=0.5`. No line joins different problems.
    """
    settings = {label: _same_on_all_seeds(label, own) for label, own in settings_of(runs).items()}
    swept, fronts = _swept_numbers(runs), front_families(runs)
    lines: dict[str, Line] = {}
    for family, labels in members_of(families(runs)).items():
        members, numbers = {label: settings[label] for label in labels}, swept.loc[labels]
        problems = _problems(members)
        held: dict[Any, Any] = {}
        choices: dict[Any, Any] = {}
        if len(labels) > 1 and family not in fronts:
            sizes = numbers.nunique(dropna=False)
            across = sizes[(sizes > 1) & (sizes < len(numbers))].index
            if len(across):
                across = across.drop(sizes.idxmax(), errors="ignore")
            held = numbers[across].to_dict("index")
            choices = _non_numbers(family, members, numbers).to_dict("index")
        for label in labels:
            fixed = _known(held.get(label, {})).items()
            words = _known(choices.get(label, {})) | problems[label]
            rest = [f"{name}={value}" for name, value in words.items()]
            key = ", ".join([family, *(f"{name}={value}" for name, value in fixed), *rest])
            shown = [f"{swept_setting(name)}={value:.12g}" for name, value in fixed]
            line = Line(key, ", ".join([family, *shown, *rest]), [])
            lines.setdefault(key, line).labels.append(label)
    return list(lines.values())


def front_families(runs: xr.Dataset) -> list[str]:
    """Name the sweeps that hold only entries that `front` kept."""
    kept = set(json.loads(runs.attrs.get("front", "{}")).get("entries", ()))
    members = members_of(families(runs)).items()
    return [name for name, labels in members if kept.issuperset(labels) and name not in labels]


def clouds(runs: xr.Dataset, lines: list[Line]) -> dict[str, bool]:
    """Name each sweep that is no single curve, and say whether its lines mean anything.

    Those of a grid do. Those of a random search are single points, or vary several settings.
    """
    family_of, swept, fronts = families(runs), _swept_numbers(runs), front_families(runs)
    cuts: dict[str, list[list[str]]] = {}
    for line in lines:
        cuts.setdefault(family_of[line.labels[0]], []).append(line.labels)
    found = {}
    for family, own in cuts.items():
        traced = [not _is_scattered(swept.loc[labels]) for labels in own if len(labels) > 1]
        if family not in fronts and (len(own) > 1 or not all(traced)):
            found[family] = any(traced) and all(traced)
    return found


def _is_scattered(numbers: pd.DataFrame) -> bool:
    """Whether several settings vary, other than by rising or falling together."""
    varied = numbers.loc[:, numbers.nunique() > 1]
    ordered = varied.sort_values(list(varied))
    columns = (ordered[name].dropna() for name in ordered)
    return not all(x.is_monotonic_increasing or x.is_monotonic_decreasing for x in columns)


def _swept_numbers(runs: xr.Dataset) -> pd.DataFrame:
    # A join along seeds may give a coordinate that axis too, with gaps.
    swept = {
        name: values.max([d for d in values.dims if d != "algorithm"]).values
        for name, values in sorted(runs.coords.items(), key=lambda item: str(item[0]))
        if "algorithm" in values.dims and values.dtype.kind == "f"
    }
    return pd.DataFrame(swept, runs["algorithm"].values.tolist())


def _known(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if pd.notna(value)}


def _same_on_all_seeds(label: str, found: list[dict[str, Any]]) -> dict[str, Any]:
    known = [settings for settings in found if settings] or [{}]
    if differing := known_differences([{"algorithm": s.get("algorithm")} for s in known]):
        raise ValueError(
            f"the seeds of {label} differ in {', '.join(differing)}, so it is no one point of a "
            "sweep: select seeds that were run alike"
        )
    return known[0]


def _non_numbers(family: str, members: dict[str, Any], numbers: pd.DataFrame) -> pd.DataFrame:
    """Return the settings, other than numbers, by which a family is cut into lines.

    Strings and flags come from the entries' settings. A swept function, graph or component is an
    *object*, and is shown by its text in the label.
    """
    labels = list(members)
    differing = differences([settings.get("algorithm", {}) for settings in members.values()])
    words = pd.DataFrame({path: list(map(_word, x)) for path, x in differing.items()}, labels)
    words = words.loc[:, words.nunique() > 1]
    digests = [path for path in words if any(isinstance(x, dict) for x in differing[path])]

    def is_word(name: str) -> bool:
        paths = (path for path in words if path not in digests and words[path].notna().all())
        return any(f".{path}".endswith(f".{name}") for path in paths)

    texts = pd.DataFrame([swept_texts(x, family.removesuffix(" sweep")) for x in labels], labels)
    is_number = numbers.rename(columns=swept_setting).reindex(columns=texts.columns).notna()
    objects = texts.mask(is_number | (texts == "None"))
    objects = objects[
        [x for x in objects if objects[x].nunique(dropna=False) > 1 and not is_word(x)]
    ]
    is_grid = (numbers.nunique() > 1).any() or digests or objects.shape[1] > 1
    if objects.empty or not is_grid:  # a sweep of one object alone is a line along that object
        return words
    within = [path for path in words if any(f".{name}." in f".{path}." for name in objects)]
    return pd.concat([words.drop(columns=[*within, *digests]), objects], axis="columns")


def _word(value: Any) -> Any:
    """Return a string or a flag as it is, and a short name for a function or a large array."""
    if isinstance(value, dict):
        return value.get("sha256", "")[:8] or value.get("function")
    return value if isinstance(value, str | bool) and value not in ("Infinity", ABSENT) else None


def _problems(members: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Return what sets each member's problem apart, if they were joined from several."""
    known = {label: problem(settings) for label, settings in members.items() if settings}
    if not known:
        return {label: {} for label in members}
    differing = known_differences(list(known.values()))
    if "agents" in differing:
        differing.pop("arrivals.agents", None)
    texts = {path: value_labels(values) for path, values in differing.items()}
    found = {label: {path: texts[path][i] for path in texts} for i, label in enumerate(known)}
    return {label: found.get(label, {"settings": "unknown"}) for label in members}
