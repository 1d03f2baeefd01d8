"""Reserved for `Fourier`."""


class Fourier:
    """Not built yet."""
