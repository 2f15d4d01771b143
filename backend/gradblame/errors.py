"""Errors whose message is written for the user and names the cause."""


class InputError(ValueError):
    """What the user gave us cannot be used: exit status 2, or a 4xx response."""


class SetupError(RuntimeError):
    """This machine cannot do what was asked; the message gives the remedy. Exit status 3."""
