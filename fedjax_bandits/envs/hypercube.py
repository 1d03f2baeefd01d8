"""Reserved for `Hypercube`."""


class Hypercube:
    """Not built yet."""
