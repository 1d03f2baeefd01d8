"""Reserved for `DisKernelUCB`."""


class DisKernelUCB:
    """Not built yet."""
