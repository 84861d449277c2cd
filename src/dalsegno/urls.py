"""Keeps passwords and tokens out of the URLs that are stored or printed.

A URL loses them where it enters, and gets them back only where a connection is made. In between
they are in the environment, which the run's other processes inherit.
"""

import hashlib
import json
import os
import posixpath
import re

_VARIABLE = "DALSEGNO_URL_SECRETS"
_HIDDEN = "hidden-"
# A user alone is a token on the web, and elsewhere a name: `sftp://anna@host`. A password may hold
# a slash, as AWS's do, but `host:80/a@b` holds none. A `Path` has made one slash of two.
_USER = re.compile(
    r"(?P<scheme>\b[a-z][a-z0-9+.-]{1,20}://?)"
    r"(?P<user>[^\s/:@?#\[]*:(?![0-9]*[/?#])[^\s@]{0,999}@(?:[^\s/@?#]*@)*"
    r"|(?:(?<=http://)|(?<=https://))[^\s/:?#]+@)",
    re.IGNORECASE,
)
_QUERY = re.compile(rf"(\bhttps?://?[^\s?]{{1,9999}}\?)(?!{_HIDDEN})([^\s'\"]+)", re.IGNORECASE)


def redact(text: str) -> str:
    """Any text, with its URLs as `keep_secrets` gives them."""
    if "?" not in text and "@" not in text:
        return text
    return _QUERY.sub(lambda url: url[1] + _handle(url[2]), _USER.sub(r"\g<scheme>", text))


def keep_secrets(url: str) -> str:
    """The URL without its user, password and query, which `with_secrets` then knows.

    A digest stands for the query, because that may also be what tells two files apart.
    """
    if (public := redact(url)) == url:
        return url
    secrets = _secrets()
    if user := _USER.match(url):
        secrets[public.partition("?")[0]] = user["user"]
    if query := _QUERY.match(_USER.sub(r"\g<scheme>", url)):
        secrets[_handle(query[2])] = query[2]
    os.environ[_VARIABLE] = json.dumps(secrets)
    return public


def with_secrets(url: str) -> str:
    """For a request. A host's files have the user of the nearest URL that was given for it."""
    secrets = _secrets()
    address, _, query = url.partition("?")
    if query.startswith(_HIDDEN):  # a later process may lack it, and the server may not need it
        url = f"{address}?{secrets[query]}" if query in secrets else address
    if given := [each for each in secrets if each.split("/")[:3] == address.split("/")[:3]]:
        nearest = max(given, key=lambda each: len(posixpath.commonprefix([each, address])))
        url = url.replace("://", f"://{secrets[nearest]}", 1)
    return url


def _secrets() -> dict[str, str]:
    secrets: dict[str, str] = json.loads(os.environ.get(_VARIABLE, "{}"))
    return secrets


def _handle(query: str) -> str:
    return _HIDDEN + hashlib.sha256(query.encode(errors="replace")).hexdigest()[:12]
