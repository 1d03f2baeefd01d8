"""The work done so far, in one file that is only ever replaced whole.

The file is a NumPy archive: a JSON manifest, and each started wave's arrays by their path in
its pytree. A finished wave keeps only its reports. Reading it runs no stored code.
"""

import json
import os
import threading
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fedjax_bandits.results.files import atomic_write

FORMAT_VERSION = 1


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str], settings: dict[str, Any], wave_size: int):
        """Open the file, or start it. A resumed job keeps the wave size that it began with."""
        self._path = Path(path).expanduser()
        self._lock = threading.Lock()
        self._arrays: dict[str, np.ndarray] = {}
        self._manifest: dict[str, Any] = {
            "checkpoint_version": FORMAT_VERSION,
            "settings": json.loads(json.dumps(settings)),
            "wave_size": wave_size,
            "blocks_done": {},
        }
        if self._path.exists():
            self._read()
        else:
            self._write()  # a path that cannot be written fails now, not after hours

    @property
    def wave_size(self) -> int:
        return self._manifest["wave_size"]

    def blocks_done(self, wave: int) -> int:
        return self._manifest["blocks_done"].get(str(wave), 0)

    def load(self, wave: int, template: Any) -> Any:
        """Return the stored pytree. Its leading axes may be padded otherwise than `template`'s."""
        try:
            return jax.tree.map_with_path(lambda path, _: self._arrays[_name(wave, path)], template)
        except KeyError as missing:
            raise ValueError(
                f"checkpoint {self._path} lacks {missing}: an algorithm's state has changed"
            ) from None

    def store(self, wave: int, blocks_done: int, tree: Any) -> None:
        with self._lock:
            others = {k: v for k, v in self._arrays.items() if not k.startswith(_name(wave, ()))}
            leaves = jax.tree.leaves_with_path(tree)
            self._arrays = others | {_name(wave, path): leaf for path, leaf in leaves}
            self._manifest["blocks_done"][str(wave)] = blocks_done
            self._write()

    def _write(self) -> None:
        if jax.process_index() == 0:
            with atomic_write(self._path) as temporary, temporary.open("wb") as file:
                np.savez(
                    file, allow_pickle=False, manifest=json.dumps(self._manifest), **self._arrays
                )

    def _read(self) -> None:
        try:
            with self._path.open("rb") as file:
                arrays = dict(np.lib.npyio.NpzFile(file))
            manifest = json.loads(arrays.pop("manifest").item())
            version = manifest["checkpoint_version"]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"checkpoint {self._path} is damaged, or is not a checkpoint ({error})"
            ) from error
        if version > FORMAT_VERSION:
            raise ValueError(f"checkpoint {self._path} is from a newer release; upgrade to resume")
        if difference := _difference(manifest["settings"], self._manifest["settings"]):
            raise ValueError(
                f"checkpoint {self._path} was made with other settings: {difference}. "
                "Give another path, or delete the file to start afresh"
            )
        self._manifest, self._arrays = manifest, arrays


def _name(wave: int, path: Any) -> str:
    return f"{wave}/{jax.tree_util.keystr(path, simple=True, separator='.')}"


def _difference(stored: Any, wanted: Any, place: str = "") -> str | None:
    """Name the first setting that differs. The order of the algorithms counts."""
    if isinstance(stored, dict) and isinstance(wanted, dict):
        if list(stored) != list(wanted):
            return _difference(list(stored), list(wanted), place)
        inner = (_difference(stored[key], wanted[key], f"{place}.{key}") for key in stored)
        return next(filter(None, inner), None)
    return None if stored == wanted else f"{place[1:]} was {stored!r:.80}, not {wanted!r:.80}"
