"""Classify source names and redact URLs, without importing OpenCV or PyAV."""

import os
import re

_SCHEME_PATTERN = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# Matches up to the last "@", since passwords often contain unescaped "@", "/" and "#".
_USERINFO_PATTERN = re.compile(r"(?<=://)(?:([^/:]*:).*|[^/]*)@", re.DOTALL)
# Many cameras take the password in the path or the query instead.
_SECRET_PATTERN = re.compile(r"((?:pass|pwd|pas|pw|token|key|secret|auth|sig|credential)[\w-]*=)[^&]*", re.IGNORECASE)


def is_camera(source: str) -> bool:
    """Whether `source` is a camera index. An existing path, such as a data set's directory `0`, takes precedence."""
    return source.isascii() and source.isdigit() and not os.path.lexists(source)


def is_live(source: str) -> bool:
    """Whether `source` is a camera index or a URL."""
    return is_camera(source) or is_url(source)


def is_url(source: str) -> bool:
    """Whether `source` starts with `scheme://`. A single letter is a Windows drive, not a scheme."""
    return _SCHEME_PATTERN.match(source) is not None


def redact_secrets(source: str) -> str:
    """Return `source` with a URL's password and tokens replaced by `***`."""
    if not is_url(source):
        return source
    return _SECRET_PATTERN.sub(r"\1***", _USERINFO_PATTERN.sub(r"\1***@", source))
