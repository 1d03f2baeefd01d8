"""Reserved for `slope`."""


def slope() -> None:
    raise NotImplementedError
