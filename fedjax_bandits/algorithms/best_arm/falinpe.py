"""Reserved for `FALinPE`."""


class FALinPE:
    """Not built yet."""
