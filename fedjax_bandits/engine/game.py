"""Reserved for `Game`."""


class Game:
    """Not built yet."""
