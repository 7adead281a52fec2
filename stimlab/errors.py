"""Errors whose message is written for the researcher, and is shown without a traceback."""

import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Remedy:
    """Options that resolve an error or a warning, when they are added to those already given."""

    options: dict[str, bool | int | float | str]  # an empty value removes the option

    def __str__(self) -> str:
        """The form in which a message mentions the remedy, which is also that of HTTP."""
        return " ".join(
            f"{name}={str(value).lower() if isinstance(value, bool) else value}"
            for name, value in self.options.items()
        )

    def format_keywords(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.options.items())

    def format_flags(self) -> str:
        flags = []
        for name, value in self.options.items():
            flag = name.replace("_", "-")
            if isinstance(value, bool):
                flags.append(f"--{flag}" if value else f"--no-{flag}")
            else:
                flags.append(f"--{flag} {shlex.quote(str(value))}")
        return " ".join(flags)


def join_remedies(remedies: Iterable[Remedy]) -> str:
    """List alternative options in a message: `text=a or text=b`."""
    return " or ".join(map(str, remedies))


def split_message(message: str, remedies: Iterable[Remedy]) -> list[str | Remedy]:
    """Split `message` at each mention of a remedy, so that an interface can show its own form."""
    remedies_by_mention = {str(remedy): remedy for remedy in remedies}
    if not remedies_by_mention:
        return [message]
    mentions = sorted(remedies_by_mention, key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(re.escape, mentions))})", message)
    return [remedies_by_mention.get(part, part) for part in parts if part]


def format_message(
    message: str, remedies: Iterable[Remedy], format_remedy: Callable[[Remedy], str]
) -> str:
    parts = split_message(message, remedies)
    return "".join(part if isinstance(part, str) else format_remedy(part) for part in parts)


class StimlabError(Exception):
    """An error that the user can correct. The message gives the cause and the remedy.

    `message` mentions each of `remedies` as `str(remedy)`, and `str(error)` shows them as keywords.
    """

    status = 422  # the HTTP status code

    def __init__(self, message: str, *remedies: Remedy) -> None:
        super().__init__(message, *remedies)
        self.message = message
        self.remedies = list(remedies)

    def __str__(self) -> str:
        return format_message(self.message, self.remedies, Remedy.format_keywords)


class UnauthorisedError(StimlabError):
    """The server has accounts, and the request has no valid token."""

    status = 401


class NotFoundError(StimlabError):
    """The job or ensemble does not exist."""

    status = 404


class ConflictError(StimlabError):
    """The request is valid, but conflicts with the current state of its job or ensemble."""

    status = 409


class TooLargeError(StimlabError):
    """The input exceeds a size limit."""

    status = 413


class TooManyError(StimlabError):
    """A quota is exhausted. The same request will be accepted later."""

    status = 429


class UnavailableError(StimlabError):
    """The server is unreachable or temporarily unavailable."""

    status = 503


class JobFailedError(StimlabError):
    """The job was accepted, but ended without results."""


class StimlabWarning(UserWarning):
    """The file was scored, but may not have been parsed as its author intended."""
