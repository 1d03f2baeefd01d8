"""Reserved for `Nonlinear`."""


class Nonlinear:
    """Not built yet."""
