"""Reserved for `LinGapE`."""


class LinGapE:
    """Not built yet."""
