"""Reserved for `PlannedLinUCB`."""


class PlannedLinUCB:
    """Not built yet."""
