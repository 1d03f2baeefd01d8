"""Reserved for `sample`."""


def sample() -> None:
    raise NotImplementedError
