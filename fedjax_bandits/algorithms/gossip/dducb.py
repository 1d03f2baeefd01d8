"""Reserved for `DDUCB`."""


class DDUCB:
    """Not built yet."""
