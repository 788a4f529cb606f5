"""Hashes and publishes what is on this machine."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from . import _native
from ._arguments import Progress, StrPath, Texts, local_path, reporter, select
from ._store import open_folders


class Packing(NamedTuple):
    """Whether to make a pack, and how."""

    pack: bool
    olds: list[str]
    level: int | None
    trace: str | None


class Signing(NamedTuple):
    """The feed to write, with the path or the text of its key."""

    name: str
    key: str
    passphrase: str | None
    expires: float | None
    allow_empty: bool
    replace_feed: bool
    new_signer: bool

    def __repr__(self) -> str:
        """Tracebacks that show variables must not show a key."""
        return f"Signing({self.name!r}, ...)"


def hash(
    source: StrPath | bytes | bytearray | memoryview,
    *,
    exclude: Texts = (),
    archive: bool = False,
    dereference: bool = False,
    files_only: bool = False,
    progress: Progress | None = None,
) -> str:
    """The BLAKE3 hash in hex of a file, of a folder's directory, or of bytes. A string is a path.

    The keywords are those of `publish`, which gives the same hash.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        return _native.hash_bytes(bytes(source), reporter(progress))
    selection = select(
        exclude=exclude, archive=archive, dereference=dereference, files_only=files_only
    )
    return _native.hash_path(local_path(source), selection, reporter(progress))


def publish(
    path: StrPath,
    out: StrPath | None = None,
    *,
    pack: bool = False,
    old: StrPath | Iterable[StrPath] = (),
    level: int | None = None,
    trace: StrPath | None = None,
    feed: str | None = None,
    identity: StrPath | None = None,
    passphrase: str | None = None,
    expires: float | None = None,
    allow_empty: bool = False,
    replace_feed: bool = False,
    new_signer: bool = False,
    exclude: Texts = (),
    archive: bool = False,
    dereference: bool = False,
    files_only: bool = False,
    allow_secrets: bool = False,
    accept_changes: bool = False,
    progress: Progress | None = None,
) -> str:
    """Prepares a file or a folder for any static host, and returns its hash.

    Args:
        path: What to publish. Without `out`, `FILE.obao` is written beside a file, and
            `FOLDER.pin` beside a folder.
        out: Builds a mirror in this folder, with copies under `blobs/`.
        pack: Also makes a pack, from which downloads come compressed.
        old: Older versions, from which the pack updates cheaply. It implies `pack`.
        level: The pack's level of zstd, from 1 to 19; 9 by default. It implies `pack`.
        trace: What `mount` has recorded, for mounts to fetch ahead. It implies `pack`.
        feed: Also signs `feeds/NAME` in `out`, which says that this hash is current.
        identity: The OpenSSH Ed25519 key that signs it: the path of its file, or its text.
            A certificate beside it, `KEY-cert.pub`, is used too.
        passphrase: That key's, if it has one and ssh-agent does not hold it.
        expires: The seconds after which readers no longer believe the feed. By default it lasts
            as long as the last one did, and with `math.inf` for ever.
        allow_empty: Signs even a file or a folder that has no bytes.
        replace_feed: Goes on though the feed changes meanwhile, or this key has it on another
            site with other content.
        new_signer: Takes over a feed that another key has signed.
        exclude: Leaves out what matches these globs in a folder.
        archive: Also keeps the symlinks that lead out of a folder, as links.
        dereference: Follows a folder's symlinks, and takes what they lead to.
        files_only: Leaves out all symlinks and empty folders.
        allow_secrets: Publishes even `.env`, `.git`, private keys and the like. The key in
            `identity` and a `Store` that is open are never published.
        accept_changes: Replaces `FILE.obao` even if the file differs from it without having
            been edited, which is otherwise taken for damage, and `FOLDER.pin` even if files have
            changed or gone.
        progress: A tqdm bar, or a function that takes each count of bytes hashed.
    """
    signing = None
    if feed is not None and identity is not None and out is not None:
        signing = Signing(
            name=feed,
            key=os.fsdecode(identity),
            passphrase=passphrase,
            expires=expires,
            allow_empty=bool(allow_empty),
            replace_feed=bool(replace_feed),
            new_signer=bool(new_signer),
        )
    elif any(given is not None for given in (feed, identity, passphrase, expires)):
        raise ValueError("a feed needs all of `out`, `feed` and `identity`")
    olds = [old] if isinstance(old, str | os.PathLike) else old
    return _native.publish(
        local_path(path),
        None if out is None else local_path(out),
        select(
            exclude=exclude,
            archive=archive,
            dereference=dereference,
            files_only=files_only,
            allow_secrets=allow_secrets,
            withheld=open_folders(),
        ),
        Packing(
            bool(pack),
            [local_path(each) for each in olds],
            level,
            None if trace is None else local_path(trace),
        ),
        signing,
        bool(accept_changes),
        reporter(progress),
    )
