"""The folder that a command writes to, in which an earlier result is never replaced unasked.

Each experiment's files start with its name, so that many can share a folder. They also share
`summary.csv`. A hidden folder holds a receipt for each, with a digest of its settings and a list
of its files, and the checkpoints of any that are unfinished.
"""

import dataclasses
import glob
import hashlib
import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import fedjax_bandits as fb
from fedjax_bandits.experiments.reproduction import Outputs
from fedjax_bandits.results.files import atomic_write

FIGURE_SUFFIXES = (".png", ".pdf")
_SUMMARY = "summary.csv"
_INDEX = ["result", "algorithm"]
_WAY_OUT = "choose another --out, or add --overwrite to replace it"


@dataclasses.dataclass(frozen=True)
class Folder:
    """One experiment's view of a folder.

    Attributes:
        settings: All that decides the results, in values that JSON can hold.
        endings: Patterns for what follows `name` in the files that may be written.
    """

    path: Path
    name: str
    settings: Mapping[str, Any]
    endings: Sequence[str]
    overwrite: bool

    @property
    def checkpoints(self) -> Path:
        """The place for unfinished work. Other settings get another, so neither is lost."""
        return self._hidden / f"{self.name}-{self._digest[:12]}"

    def finished_files(self) -> list[Path]:
        """Return the files of an earlier run of these settings, if all are there and may stay."""
        files = [self.path / name for name in self._own_files()]
        return files if not self.overwrite and all(file.exists() for file in files) else []

    def check(self) -> None:
        """Refuse now what `save` would refuse after the work is done."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"--out must name a folder, but {self.path} is a file")
        patterns = [glob.escape(self.name) + ending for ending in self.endings]
        self._protect([file for pattern in patterns for file in sorted(self.path.glob(pattern))])
        self._other_summary_rows()
        self._hidden.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.path).close()

    def save(self, outputs: Outputs) -> list[Path]:
        """Write the outputs and return the files. If one fails, all earlier files stay."""
        with tempfile.TemporaryDirectory(prefix="partial-", dir=self._hidden) as temporary:
            stage = Path(temporary)
            self._write(outputs, stage)
            files = [self.path / file.name for file in sorted(stage.iterdir())]
            self._protect(files)
            ours = summarise({self.stem(key): result for key, result in outputs.results.items()})
            others = self._other_summary_rows(but=ours.index.unique("result"))
            fb.table(pd.concat([others, ours]), stage / _SUMMARY)
            kept = [] if self.overwrite else [file for file in files if file.exists()]
            files.append(self.path / _SUMMARY)
            self._receipt.unlink(missing_ok=True)  # it must never vouch for a mix of two runs
            for file in set(files) - set(kept):
                (stage / file.name).replace(file)
        with atomic_write(self._receipt) as receipt:
            names = [file.name for file in files]
            receipt.write_text(json.dumps({"settings_sha256": self._digest, "files": names}))
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        return files

    def stem(self, key: str) -> str:
        return f"{self.name}_{key}" if key else self.name

    @property
    def _hidden(self) -> Path:
        return self.path / ".fedjax-bandits"

    @property
    def _receipt(self) -> Path:
        return self._hidden / f"{self.name}.json"

    @property
    def _digest(self) -> str:
        return hashlib.sha256(json.dumps([fb.__version__, self.settings]).encode()).hexdigest()

    def _own_files(self) -> list[str]:
        """List what an earlier run of these very settings wrote."""
        receipt = json.loads(self._receipt.read_text()) if self._receipt.exists() else {}
        return receipt["files"] if receipt.get("settings_sha256") == self._digest else []

    def _protect(self, files: list[Path]) -> None:
        if self.overwrite or self._own_files():
            return  # with the same settings, only missing files are written
        if earlier := [file for file in files if file.exists()]:
            raise FileExistsError(
                f"{earlier[0]} is there from other settings or another release; {_WAY_OUT}"
            )

    def _write(self, outputs: Outputs, folder: Path) -> None:
        for key, result in outputs.results.items():
            fb.save(result, folder / f"{self.stem(key)}.nc")
        for key, figure in outputs.figures.items():
            for suffix in FIGURE_SUFFIXES:
                save_figure(figure, folder / f"{self.stem(key)}{suffix}")
        for key, table in outputs.tables.items():
            fb.table(table, folder / f"{self.stem(key)}.csv")

    def _other_summary_rows(self, but: Sequence[str] = ()) -> pd.DataFrame | None:
        path = self.path / _SUMMARY
        if not path.exists():
            return None
        if not path.read_bytes().startswith(b'"result","algorithm","regret",'):
            if self.overwrite:
                return None
            raise FileExistsError(
                f"{path} is there, and is not as this command left it; {_WAY_OUT}"
            )
        # By way of text, since pandas' own parser may change a number's last digit.
        rows = read_table(path, str).set_index(_INDEX).astype(float)
        rows = rows.astype({"seeds": int, "failed": int})
        names = rows.index.get_level_values("result")
        return rows[~names.isin([*but, *(f"'{name}" for name in but)])]  # as `fb.table` defuses


def summarise(results: Mapping[str, xr.Dataset]) -> pd.DataFrame:
    return pd.concat({name: fb.summary(result) for name, result in results.items()}, names=_INDEX)


def read_table(path: Path, dtype: Any = None) -> pd.DataFrame:
    """Read a table back, with labels such as "NA" and "007" as text."""
    dtype = dtype or dict.fromkeys(_INDEX, str)
    return pd.read_csv(path, dtype=dtype, keep_default_na=False, na_values=[""])


def save_figure(figure: Figure, path: Path) -> None:
    # Publishers refuse the Type 3 fonts that Matplotlib embeds by default.
    with matplotlib.rc_context({"pdf.fonttype": 42}), atomic_write(path) as temporary:
        figure.savefig(temporary, dpi=200)
