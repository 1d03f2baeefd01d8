"""The folder that a command writes to. No earlier result is replaced without `--overwrite`.

Each experiment's files start with its name, so that many experiments can share a folder. They also
share `summary.csv`. A hidden subfolder holds each experiment's manifest, the checkpoints of
unfinished experiments, and a lock that lets only one command write at a time.
"""

import contextlib
import dataclasses
import glob
import hashlib
import io
import json
import os
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
from matplotlib.figure import Figure

import fedjax_bandits as fb
from fedjax_bandits.cli.manifest import Manifest, file_digest
from fedjax_bandits.cli.summary_file import SUMMARY, read_summary, rows_of, summarise
from fedjax_bandits.reproductions.reproduction import Outputs
from fedjax_bandits.storage.files import atomic_write, replace, temporary_path

FIGURE_SUFFIXES = (".png", ".pdf")
_ADVICE = "choose another --out, or add --overwrite to replace it"


@dataclasses.dataclass(frozen=True)
class Folder:
    """One experiment's view of a folder.

    Attributes:
        settings: Everything that determines the results, as values that JSON can hold.
        endings: Glob patterns for what follows `name` in the files that may be written.
    """

    path: Path
    name: str
    settings: Mapping[str, Any]
    endings: Sequence[str]
    overwrite: bool

    @property
    def hidden(self) -> Path:
        return self.path / ".fedjax-bandits"

    @property
    def summary(self) -> Path:
        return self.path / SUMMARY

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([fb.__version__, self.settings]).encode()).hexdigest()

    def stem(self, key: str) -> str:
        return f"{self.name}_{key}" if key else self.name

    def finished_files(self) -> list[Path]:
        """Return the files of an earlier run with these settings, if all of them are intact."""
        manifest = Manifest.read(self._manifest)
        if self.overwrite or manifest.settings_sha256 != self.digest:
            return []
        files = self._paths(manifest.files)
        return files if all(map(manifest.is_intact, files)) else []

    def check(self) -> None:
        """Raise now any error that `save` would raise after the work is done."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"--out must name a folder, but {self.path} is a file")
        with writing(self.path), self._lock():
            manifest = Manifest.read(self._manifest)
            if manifest.settings_sha256 == self.digest:
                files = self._paths(manifest.files)
            else:
                patterns = [glob.escape(self.name) + ending for ending in self.endings]
                files = [file for pattern in patterns for file in sorted(self.path.glob(pattern))]
            self._protect(files, manifest)
            self._summary_rows()
            tempfile.TemporaryFile(dir=self.path).close()

    def save(self, outputs: Outputs) -> list[Path]:
        """Write the outputs and return the files. If a write fails, no file is replaced."""
        with writing(self.path), temporary_path(self.hidden / self.name) as stage:
            stage.mkdir()
            self._write(outputs, stage)
            with self._lock():
                return self._publish(stage)

    def restore_summary(self, files: list[Path]) -> None:
        """Put the rows of finished files back in the summary, if it has lost them."""
        lines = self.summary.read_bytes().splitlines() if self.summary.is_file() else []
        wanted = fb.table(self._new_summary(files), format="csv").encode().splitlines()
        if sorted(lines) != sorted(wanted):  # so that a finished folder may be read-only
            with writing(self.summary), self._lock():
                fb.table(self._new_summary(files), self.summary)

    @property
    def _manifest(self) -> Path:
        return self.hidden / f"{self.name}.json"

    def _paths(self, names: Iterable[str]) -> list[Path]:
        return [self.path / name for name in names]

    def _lock(self) -> filelock.BaseFileLock:
        self.hidden.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self.hidden / "lock")

    def _protect(self, files: list[Path], manifest: Manifest) -> None:
        """Refuse to replace another run's files, or the user's own, without `--overwrite`."""
        if self.overwrite:
            return
        same = manifest.settings_sha256 == self.digest
        # Files left by other settings count too, since they would look like part of this run.
        for file in [*files, *filter(manifest.is_intact, self._paths(manifest.files))]:
            if os.path.lexists(file) and not (same and manifest.is_intact(file)):
                cause = (
                    "is not as this command left it"
                    if same
                    else "is there from other settings or another release, or has no manifest"
                )
                raise FileExistsError(f"{file} {cause}; {_ADVICE}")

    def _write(self, outputs: Outputs, folder: Path) -> None:
        for key, result in outputs.results.items():
            fb.save(result, folder / f"{self.stem(key)}.nc")
        for key, figure in outputs.figures.items():
            for suffix in FIGURE_SUFFIXES:
                save_figure(figure, folder / f"{self.stem(key)}{suffix}")
        for key, table in outputs.tables.items():
            fb.table(table, folder / f"{self.stem(key)}.csv")
        for key, text in outputs.latex.items():
            (folder / f"{self.stem(key)}.tex").write_bytes(text.encode())

    def _publish(self, stage: Path) -> list[Path]:
        """Move the staged files into the folder, after every write that needs disk space."""
        earlier = Manifest.read(self._manifest)
        names = sorted(file.name for file in stage.iterdir())
        files = self._paths(names)
        self._protect(files, earlier)
        for file in filter(Path.is_dir, [*files, self.summary]):
            raise FileExistsError(f"{file} is a folder; move it, or choose another --out")
        new = [file for file in files if self.overwrite or not file.exists()]
        sources = [stage / file.name if file in new else file for file in files]
        fb.table(self._new_summary(sources, earlier.results), stage / SUMMARY)
        digests = {file.name: file_digest(file) for file in sources}
        manifest = Manifest(settings_sha256=self.digest, files=names, sha256=digests)
        # Write the manifest first, so that it lists every file even if the process is killed.
        with atomic_write(self._manifest) as temporary:
            temporary.write_bytes(manifest.model_dump_json().encode())
        for file in [*new, self.summary]:
            replace(stage / file.name, file)
        for file in self._paths(name for name in earlier.files if name not in names):
            if earlier.is_intact(file) and not file.is_symlink():
                file.unlink()
            elif file.exists():
                message = f"{file} is not from this run, but stays, since it may have been edited"
                warnings.warn(message, stacklevel=1)
        return files

    def _summary_rows(self) -> pd.DataFrame | None:
        rows = read_summary(self.summary)
        if rows is None and self.summary.exists() and not self.overwrite:
            raise FileExistsError(f"{self.summary} is not as this command left it; {_ADVICE}")
        return rows

    def _new_summary(self, files: list[Path], replaced: Sequence[str] = ()) -> pd.DataFrame:
        """Return the other experiments' rows, then those of the results among `files`."""
        ours = [file for file in files if file.suffix == ".nc"]
        rows = self._summary_rows()
        if rows is not None:
            rows = rows[~rows_of(rows, (file.stem for file in ours + self._paths(replaced)))]
        lost = []  # other experiments' results that have no rows, because the summary was deleted
        for path in sorted(set(self.hidden.glob("*.json")) - {self._manifest}):
            manifest = Manifest.read(path)
            for file in self._paths(manifest.results):
                listed = rows is not None and rows_of(rows, [file.stem]).any()
                if not listed and manifest.is_intact(file):
                    lost.append(file)
        return pd.concat([rows, summarise({file.stem: fb.load(file) for file in lost + ours})])


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Add the path to an `OSError`, since the error for a full disk names no file."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(f"cannot write to {path}: {error}") from error


def save_figure(figure: Figure, path: Path) -> None:
    # Render in memory first, since the PDF writer turns a failed write into an unrelated error.
    figure.savefig(drawn := io.BytesIO(), format=path.suffix[1:], dpi=200)
    with atomic_write(path) as temporary:
        temporary.write_bytes(drawn.getvalue())
