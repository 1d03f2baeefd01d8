"""Release 1 of this package, as a baseline."""

import io
import subprocess
import zipfile
from pathlib import Path

from benchmarks.workers import ROOT

COMMIT = "01e1aa90fda78bed6553f27b69c1c226a1378343"


class Unavailable(Exception):
    """There is no copy of release 1 to run."""


def extract(folder: Path, clone: Path = ROOT) -> Path:
    """Put release 1's package in `folder`, from the history of `clone`."""
    command = ["git", "archive", "--format=zip", COMMIT, "fedjax_bandits"]
    try:
        archive = subprocess.run(command, cwd=clone, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise Unavailable(
            f"Release 1 is unavailable: git cannot read commit {COMMIT[:7]} in {clone}. That needs "
            "a full clone, not an archive; in a shallow clone, run `git fetch --unshallow`."
        ) from error
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    return folder
