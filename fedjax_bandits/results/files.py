"""Writing a file so that readers see the old one or the new one, never a part of either."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path of the same name, and move it to `path` if the block succeeds."""
    target = Path(path).expanduser().resolve()  # write through a link, and leave it in place
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, since a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        temporary = Path(folder, target.name)
        try:
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
        except OSError as error:
            if error.errno and not error.filename:  # a failed write does not name its file
                error.filename = str(target)
            raise
        temporary.replace(target)
