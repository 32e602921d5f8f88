"""Errors that tell the API whose fault a failure is."""

from chainfold.common.errors import ChainfoldError


class BadRequest(ChainfoldError):
    """The request itself is wrong, so sending it again will not help."""


class NotFound(ChainfoldError):
    """The rack has no chain, version or rewriter of that name."""


class Conflict(ChainfoldError):
    """The request is valid, but the rack cannot take it as things stand."""


class Standby(ChainfoldError):
    """The request needs the controller that is in charge, and this one is not."""


class InternalError(ChainfoldError):
    """The controller raised an exception that nothing was written to expect."""

    @classmethod
    def of(cls, error: Exception) -> "InternalError":
        cause = f"the controller failed: {error!r}"
        return cls(None, cause, "see `chainfold status`, and please report this")


class HttpError(ChainfoldError):
    """A request that is refused before it reaches its route, with the status that says why."""

    def __init__(
        self, status: int, cause: str, remedy: str, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(None, cause, remedy)
        self.status = status
        self.headers = headers or {}


def as_json(error: ChainfoldError) -> dict[str, str | None]:
    return {"place": error.place and str(error.place), "cause": error.cause, "remedy": error.remedy}
