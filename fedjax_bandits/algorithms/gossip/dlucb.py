"""Reserved for `DLUCB`."""


class DLUCB:
    """Not built yet."""
