"""Reading a checkpoint without the package."""

import json

import numpy as np


def manifest_of(checkpoint):
    with np.load(checkpoint) as stored:
        return json.loads(stored["manifest"].item())


def rounds_played(checkpoint):
    """Return the rounds of each run that has begun."""
    if not checkpoint.exists():
        return []
    with np.load(checkpoint) as stored:
        return stored["rounds"].tolist()
