"""The errors that users are meant to read."""


class ProbescopeError(Exception):
    """A fault in the user's input or set-up. The message is one line, and gives the remedy."""


class NotEstimableError(ProbescopeError, ValueError):
    """The rows at hand cannot support an estimate. Stages store the message as the reason."""
