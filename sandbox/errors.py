"""What the sandbox raises. Each message is meant to be shown as it is."""


class SandboxError(Exception):
    """Something did not install, start or succeed."""


class ApiError(SandboxError):
    """The API server refused a request. The status is 0 if it did not answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class WaitTimeoutError(SandboxError, TimeoutError):
    """A condition did not come true in time."""
