"""A NumPy archive with a JSON manifest, as checkpoints and policies use. Reading it runs no code.

An archive cannot name the dtypes that JAX adds, such as bfloat16. Such an array is stored as
unsigned integers, and the manifest's `dtypes` gives its real dtype.
"""

import json
import os
from typing import Any, BinaryIO

import jax.numpy as jnp
import numpy as np

from fedjax_bandits.storage.files import atomic_write


def write(path: str | os.PathLike[str], manifest: dict[str, Any], arrays: dict[str, Any]) -> int:
    """Replace the file whole, and return its size."""
    dtypes = {name: str(rows.dtype) for name, rows in arrays.items() if is_jax_dtype(rows.dtype)}
    arrays = arrays | {name: arrays[name].view(f"u{arrays[name].itemsize}") for name in dtypes}
    text = json.dumps(manifest | {"dtypes": dtypes})
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, manifest=np.array(text), **arrays)
        return file.tell()


def read(file: BinaryIO) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the manifest and the arrays. A damaged file may raise almost any kind of error."""
    arrays = dict(np.lib.npyio.NpzFile(file))
    return json.loads(arrays.pop("manifest").item()), arrays


def restore_dtypes(manifest: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Call this once the manifest's version is known to be readable."""
    for name, dtype in manifest.pop("dtypes", {}).items():
        arrays[name] = arrays[name].view(jnp.dtype(dtype))


def is_jax_dtype(dtype: np.dtype) -> bool:
    """Tell whether this is one of the dtypes that JAX adds to NumPy's."""
    return dtype.type.__module__ != "numpy"
