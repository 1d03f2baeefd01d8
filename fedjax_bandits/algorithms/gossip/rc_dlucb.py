"""Reserved for `RCDLUCB`."""


class RCDLUCB:
    """Not built yet."""
