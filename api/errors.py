"""The two ways in which `subframes` fails on purpose."""


class InputError(ValueError):
    """A bad config, option or file. The message names the cause and the cure; the exit status is 2."""


class RunError(RuntimeError):
    """A failure while running. The exit status is 1."""
