"""The one form in which a request is turned down."""

from typing import Final, Literal, TypeAlias

Status: TypeAlias = Literal[400, 401, 404, 405, 410, 429, 503]

# Each one's code, and what it means.
PROBLEMS: Final[dict[Status, tuple[str, str]]] = {
    400: ("bad_parameter", "A parameter is unknown or has a bad value."),
    401: ("unauthorized", "There is no token, or it is not a reader's, or it is revoked."),
    404: ("not_found", "There is no such thing, or this reader may not see it."),
    405: ("method_not_allowed", "The API only reads."),
    410: ("start_over", "Going on from the cursor would miss something. Ask again without it."),
    429: ("too_many_requests", "Too many requests are under way. See Retry-After."),
    503: ("unavailable", "The database cannot be read just now. See Retry-After."),
}


class ApiError(Exception):
    def __init__(self, status: Status, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.parameter = parameter


def bad_parameter(name: str, fault: str, fix: str) -> ApiError:
    return ApiError(400, f"{name} {fault}. {fix}", name)
