"""Reserved for `MPUCB`."""


class MPUCB:
    """Not built yet."""
