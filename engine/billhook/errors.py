"""The errors that every interface shows as a message, without a traceback."""


class UserError(ValueError):
    """An error that the user can correct. The message names the cause and the remedy."""


class LimitError(UserError):
    """Input that exceeds a documented limit."""


class FieldError(UserError):
    """An invalid value of the request field `field`. Forms show the message next to it."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field
