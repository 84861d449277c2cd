"""One writer for a mirror: the machine that started last.

A machine can be frozen between any check and the write that follows it, and few stores have
conditional writes. So a writer sends each file to a staging folder of its own, checks that it is
still the writer, and then renames the file. Its successor deletes that folder before it writes
anything, so a rename that comes too late finds nothing to rename.
"""

import posixpath
import re
import socket
import uuid
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from dalsegno.engine.mirror.remote import WRITERS_FOLDER, Remote
from dalsegno.errors import DalsegnoError
from dalsegno.runs.record import Amendment
from dalsegno.storage import PARTIAL_SUFFIX

_CLAIM = re.compile(r"([0-9]{9})-[0-9a-f]{12}-(.*)\.claim")


class Superseded(DalsegnoError):
    """Another machine writes the mirror now."""


class Fence:
    def __init__(self, url: str, require_heir: Callable[[Remote], None]) -> None:
        """`require_heir` raises if this machine may not take the mirror over."""
        self._url, self._require_heir = url, require_heir
        self._claim: str | None = None

    def check(self, remote: Remote) -> None:
        """Raise if another machine has taken over since this one did."""
        if self._claim is not None:
            newest = max(_claims(remote), default=None)
            if newest is None:  # someone has emptied the mirror
                self._claim = None
            elif newest != self._claim:
                host = _CLAIM.sub(r"\2", newest)
                raise superseded(self._url, f"a later start, on {host}, has taken the run over")

    def hold(self, remote: Remote) -> str:
        """Become the writer, or check that this machine still is. Return its staging folder."""
        self.check(remote)
        if self._claim is None:
            self._require_heir(remote)
            number = max((int(each[:9]) for each in _claims(remote)), default=0) + 1
            host = re.sub(r"[^\w.-]", "_", socket.gethostname())
            claim = f"{number:09d}-{uuid.uuid4().hex[:12]}-{host}.claim"
            remote.upload(f"{WRITERS_FOLDER}/{claim}", [b""])
            for name in remote.names_in(WRITERS_FOLDER):
                if name < claim:
                    remote.remove(f"{WRITERS_FOLDER}/{name}")
            self._require_heir(remote)  # again, as this machine may have been frozen since
            self._claim = claim
            self.check(remote)  # of two that start at once, one gives way
        return f"{WRITERS_FOLDER}/{self._claim}{PARTIAL_SUFFIX}"

    def write(self, remote: Remote, name: str, chunks: Iterable[bytes]) -> str:
        """All of the file or nothing. Return the SHA-256 of what was sent."""
        staged = posixpath.join(self.hold(remote), posixpath.basename(name))
        digest = remote.upload(staged, chunks)
        self.check(remote)
        remote.rename(staged, name)
        return digest

    def remove(self, remote: Remote, name: str) -> None:
        """A frozen machine may do this late, so it is only for what no successor needs."""
        self.hold(remote)
        remote.remove(name)


def fork_step(
    own: Sequence[Amendment], mirrored: Sequence[Amendment], mirrored_step: int
) -> int | None:
    """The step after which the mirror's history is not a folder's, if there is one."""
    for mine, theirs in zip_longest(own, mirrored):
        if mine != theirs:
            step = min(each.step for each in (mine, theirs) if each is not None)
            return None if theirs is None and mirrored_step <= step else step
    return None


def superseded(url: str, reason: str) -> Superseded:
    return Superseded(
        f"{reason}, so this machine has stopped uploading",
        path=url,
        remedy="Its own folder is intact. To go on there as well, set checkpoint.mirror to another "
        "place, or to null.",
    )


def _claims(remote: Remote) -> list[str]:
    return [name for name in remote.names_in(WRITERS_FOLDER) if _CLAIM.fullmatch(name)]
