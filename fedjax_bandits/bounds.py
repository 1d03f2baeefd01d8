"""Reserved for the bounds."""

__all__: list[str] = []
