"""Reserved for `Arms`."""


class Arms:
    """Not built yet."""
