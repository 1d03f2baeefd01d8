"""Reserved for `front`."""


def front() -> None:
    raise NotImplementedError
