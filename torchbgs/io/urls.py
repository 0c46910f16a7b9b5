"""Addresses of live sources, and their names without credentials. This module does not import torch."""

import os
import re

STANDARD_INPUT = "-"
SCHEME_PATTERN = r"[a-zA-Z][a-zA-Z\d+.-]+://"
HOST_PATTERN = r"([\w.-]+|\[[\da-fA-F:.]+\])(:\d+)?"
# `Path` collapses the two slashes of a URL to one.
URL_START_PATTERN = rf"{SCHEME_PATTERN}|(?i:rtsps?|https?):/"


def is_url(address: object) -> bool:
    """Return whether `address` is a string of the form `scheme://...`."""
    return isinstance(address, str) and re.match(SCHEME_PATTERN, address) is not None


def is_video_device(address: str | os.PathLike[str]) -> bool:
    """Return whether `address` is a V4L2 device, or a link to one."""
    return re.fullmatch(r"/dev/video\d+", os.path.realpath(address)) is not None


def is_live_address(address: str | os.PathLike[str]) -> bool:
    """Return whether `address` is a URL, a V4L2 device, or the string "-" for standard input."""
    return is_url(address) or address == STANDARD_INPUT or is_video_device(address)


def _split_url(url: str) -> list[str]:
    """Return the scheme, the authority and the remainder of `url`, as FFmpeg separates them."""
    return re.split(r"://([^/?#]*)", url, maxsplit=1)


def validate_credentials(url: str) -> None:
    """Check that FFmpeg would not take a part of the credentials in `url` for the host, and connect to that.

    Raises:
        ValueError: if the password appears to hold an unescaped `/`, `?` or `#`. The message omits `url`.
    """
    _, authority, remainder = _split_url(url)
    host = authority.rpartition("@")[2]
    is_host = re.fullmatch(rf"({HOST_PATTERN}|\[.*\](:\d+)?):?", host)
    if is_host and ":" in authority and "@" in remainder:
        # The `@` belongs to the path only after an address, a qualified name or a parameter name.
        is_address = re.match(r"\[|localhost\b|\d+(\.\d+){3}|[\w-]+(\.[\w-]+){2}", host)
        is_host = is_address or re.match(r"[^@]*\w=", remainder)
    if not is_host:
        raise ValueError(
            "the URL's host or port is invalid: quote the URL for the shell, and write "
            "/ ? # @ % in a password as %2F %3F %23 %40 %25"
        )


def is_malformed_url(text: str) -> bool:
    """Return whether `text` is not a URL, but contains one or has the form `USER:PASSWORD@HOST/PATH`."""
    pattern = rf"{URL_START_PATTERN}|^[^/:]+:.+@([\w.-]+(:\d+|/)|[\d.]+$)"
    return not is_url(text) and re.search(pattern, text) is not None


def redact_address(address: str | os.PathLike[str]) -> str:
    """Reduce a URL to its scheme, host and port. Cameras take credentials in the path and the query too."""
    if not is_url(address):
        return os.fspath(address)
    scheme, authority, remainder = _split_url(os.fspath(address))
    host = authority.rpartition("@")[2]
    # With an unescaped `/`, `?` or `#` in a password, the apparent host is a part of the credentials.
    is_host = "@" not in remainder and re.fullmatch(HOST_PATTERN, host)
    return f"{scheme}://{host if is_host else 'camera'}"


def redact_text(text: str) -> str:
    """Apply `redact_address` to each URL in `text`. A password may hold spaces, so it ends at the last `@`."""

    def redact_match(match: re.Match[str]) -> str:
        return redact_address(f"{match[1].rstrip('/')}//{match[2]}")

    return re.sub(rf"({URL_START_PATTERN})((?:.*@)?\S*?)(?=[:,'\")]*(?:\s|$))", redact_match, text)
