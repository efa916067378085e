"""HTTP requests with bounded retries. No message repeats a library's, which may quote a secret."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, TypeVar

import requests
import tenacity
from urllib3.exceptions import InvalidHeader, MaxRetryError
from urllib3.util import Retry

from pollensynth.console import say
from pollensynth.sources.fetch.remote import public_address

ATTEMPTS = 5
FIRST_PAUSE_S = 1.0
LONGEST_PAUSE_S = 300
TIMEOUTS_S = (4, 60)  # to connect, and between bytes

T = TypeVar("T")


class HostError(Exception):
    """The host did not give what was asked for."""


class Unreachable(HostError):
    """No connection was made."""


class Transient(HostError):
    """Another attempt may work."""

    def __init__(self, reason: str, pause_s: float = 0) -> None:
        super().__init__(reason)
        self.pause_s = pause_s


@dataclass(frozen=True, repr=False)
class Request:
    url: str
    body: dict[str, Any] | None = None  # makes it a POST
    headers: dict[str, str] = field(default_factory=dict)


@contextmanager
def send(request: Request, headers: dict[str, str] | None = None) -> Iterator[requests.Response]:
    """One attempt, whose body is still to be read."""
    address = public_address(request.url)
    identity = {"User-Agent": f"pollensynth/{version('pollensynth')}", "Accept-Encoding": "identity"}
    try:
        with requests.request(
            "POST" if request.body else "GET",
            request.url,
            json=request.body,
            headers=identity | request.headers | (headers or {}),
            timeout=TIMEOUTS_S,
            stream=True,
        ) as response:
            _check_status(response, address)
            yield response
    except requests.exceptions.SSLError:
        raise Unreachable(f"no secure connection to {address} could be made") from None
    except requests.RequestException as error:
        if error.args and isinstance(error.args[0], MaxRetryError):
            raise Unreachable(f"{address} cannot be reached") from None
        if isinstance(error, ValueError | requests.TooManyRedirects):
            raise HostError(f"{address} is not a working address ({type(error).__name__})") from None
        raise Transient(f"the connection to {address} broke") from None


def _check_status(response: requests.Response, address: str) -> None:
    status = response.status_code
    if status in (200, 206):
        return
    reason = f"{address} answered HTTP {status}"
    if status == 202:
        raise HostError(f"{reason} with no file, as hosts do when they turn scripts away")
    if status in (400, 403, 410) and response.history:  # asking again gives a newly signed link
        raise Transient(f"{reason} from the link that it redirects to, which may have expired")
    if status in (408, 429, 500, 502, 503, 504):
        pause_s = 0.0
        with suppress(InvalidHeader):
            pause_s = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
        if pause_s > LONGEST_PAUSE_S:
            raise HostError(f"{reason} and asks for a pause of {pause_s / 60:.0f} minutes")
        raise Transient(reason, pause_s)
    raise HostError(f"{reason}, so it may need a login" if status in (401, 403) else reason)


def with_retries(attempt: Callable[[], T], on: tuple[type[HostError], ...] = (Transient,)) -> T:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(on),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=_pause_s,
        before_sleep=lambda state: say(f"Trying again in {state.upcoming_sleep:.0f} s: {_error(state)}."),
        reraise=True,
    )(attempt)


def _error(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _pause_s(state: tenacity.RetryCallState) -> float:
    return max(getattr(_error(state), "pause_s", 0), FIRST_PAUSE_S * 2 ** (state.attempt_number - 1))


def ask(request: Request, read: Callable[[requests.Response], T]) -> T:
    """What `read` takes from the response. An unreachable host is not tried twice, so it fails fast."""

    def attempt() -> T:
        with send(request) as response:
            return read(response)

    return with_retries(attempt)
