"""The version, as a literal, so that a bare checkout knows it too."""

__version__ = "1.0.0"
