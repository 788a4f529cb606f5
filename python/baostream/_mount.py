"""Mounts a folder. A process of its own serves it, since one that maps or loads a file from its own
mount can wait for itself for ever."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from . import _native
from ._arguments import StrPath, Texts, local_path
from ._mirrors import Mirrors, Options
from ._remote import mirrors_of, trusted

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SERVE = "import sys; sys.path[:] = sys.argv[1:]; import baostream._mount as m; m.serve()"


class Job(NamedTuple):
    """The arguments of `mount`, for the native module."""

    folder: str
    hash: str | None
    signer: str | None
    follow: bool
    record: str | None
    prefetch: str | None
    allow_other: bool
    unsafe_links: bool


@contextlib.contextmanager
def mount(
    url: StrPath,
    folder: StrPath,
    *,
    hash: str | None = None,
    signer: StrPath | None = None,
    mirrors: Texts = (),
    follow: bool = False,
    record: StrPath | None = None,
    prefetch: StrPath | None = None,
    allow_other: bool = False,
    unsafe_links: bool = False,
    **options: Unpack[Options],
) -> Iterator[Path]:
    """Mounts a directory, a pin or a feed read-only, for the time of a `with` block. Linux only.

    It gives the folder's path. Any code can open, map or import the files there, and gets verified
    bytes or `EIO`, whose cause goes to standard error. `url`, `hash`, `signer`, `mirrors` and
    `options` are those of `open`, but without a `store` it uses one in the user's cache folder.

    Args:
        folder: Where to mount it. It must be empty or new.
        follow: Changes to each new state of a feed. A file that is open keeps its old bytes.
        record: Writes here, at the end, a trace of what was read.
        prefetch: Fetches ahead what such a trace has read.
        allow_other: Lets other users read it too.
        unsafe_links: Also follows symlinks that lead out of the folder.
    """
    if sys.platform != "linux":
        raise OSError("a mount needs Linux")
    if options.get("store") is None:
        options["store"] = _native.default_cache()
    source = mirrors_of(url, mirrors, options)
    hash, key = trusted(hash, signer, source)
    if follow and key is None:
        raise ValueError("follow=True needs a feed's URL and its signer")
    if hash is None and key is None and not source.has_pin():
        raise ValueError(
            "nothing can be verified without a hash; give hash=, or signer= for a feed"
        )
    job = Job(
        folder=local_path(folder),
        hash=hash,
        signer=key,
        follow=bool(follow),
        record=None if record is None else local_path(record),
        prefetch=None if prefetch is None else local_path(prefetch),
        allow_other=bool(allow_other),
        unsafe_links=bool(unsafe_links),
    )
    command = [sys.executable, "-c", _SERVE, *map(str, sys.path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdin is not None and server.stdout is not None
        # The options may hold a token, so they stay off the command line.
        pickle.dump((source, job), server.stdin)
        server.stdin.flush()
        path = _answer(server.stdout)
        try:
            yield Path(path)
        finally:
            # Closing would not do, since a forked child may have the pipe too.
            with contextlib.suppress(BrokenPipeError):
                os.write(server.stdin.fileno(), b"stop\n")
        _answer(server.stdout)


def _answer(pipe: IO[bytes]) -> str:
    """The server's next message, which is raised if it is an exception."""
    try:
        message: str | Exception = pickle.load(pipe)
    except EOFError:
        raise OSError("the process that served the mount has died") from None
    if isinstance(message, Exception):
        raise message
    return message


def serve() -> None:
    """The serving process. It ends when it is told to, or when its parent does."""

    def send(message: str | Exception) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(sys.stdout.fileno(), pickle.dumps(message))

    # The parent may catch a signal that is sent to both, and go on reading.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    source: Mirrors
    source, job = pickle.load(sys.stdin.buffer)
    try:
        _native.mount(source.remote(), job, lambda path: send(os.fsdecode(path)))
    except Exception as error:
        send(error)
    else:
        send("")
