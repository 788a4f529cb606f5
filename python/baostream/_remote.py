"""Opens, downloads and serves what is on mirrors."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from . import _native
from ._arguments import (
    Progress,
    Selection,
    StrPath,
    Texts,
    count,
    key_text,
    local_path,
    reporter,
    select,
    texts,
)
from ._file import File
from ._mirrors import Mirrors, Options, is_local_pin

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A key or its fingerprint, as against the path of its file.
_KEY = re.compile(r"\W*(SHA256:|(ssh|ecdsa)-\S+ |BEGIN )")


class Download(NamedTuple):
    """The arguments of `download`, for the native module."""

    path: str | None
    hash: str | None
    checksum: str | None
    selection: Selection
    delete: bool
    allow_mass_delete: bool
    atomic: bool
    protected: list[str]
    base: str | None
    max_size: int | None
    signers: str | None
    follow: bool
    listed: tuple[str, Literal["sums", "metalink", "files"]] | None


def open(
    url: StrPath,
    *,
    hash: str | None = None,
    signer: StrPath | None = None,
    mirrors: Texts = (),
    **options: Unpack[Options],
) -> File:
    """Opens a remote file for verified reads and seeks, and verifies its length.

    Args:
        url: A file on a static host with its `.obao` beside it, a baostream URL, a base that
            ends in a slash, or `…/dirs/HASH/PATH` for a member of a directory. It may also be a
            pin, as `NAME.pin` or `NAME.pin/PATH`, on the disk or at a URL.
        hash: The BLAKE3 hash, unless a URL has it in `/blobs/HASH` or `#blake3=HASH`. A pin on
            the disk needs none.
        signer: In place of a hash, when `url` is a feed, `…/feeds/NAME`: the key that signs it,
            as the path of a `.pub` file, its text or `SHA256:…`. A URL may have `#signer=SHA256:…`.
            The file or the text may have several keys, one on each line.
        mirrors: More URLs of the same file. They share the work, and make up for one that lies.
        options: See `Options`.

    Raises:
        VerificationError: No mirror has bytes that match the hash. Any read may raise it too.
        UnavailableError: A member of a directory cannot be had, for whatever reason.
        FileNotFoundError: No mirror has the file and its proof, or the directory lacks the path.
        TimeoutError: The mirrors have stalled.
        ValueError: A URL, the hash or an option is malformed.
    """
    source = mirrors_of(url, mirrors, options)
    hash = _required_hash(hash, signer, source)
    address = source.remote().follow(hash)
    return File(functools.partial(source.reader, address), address[0])


def download(
    url: StrPath,
    path: StrPath | None = None,
    *,
    hash: str | None = None,
    signer: StrPath | None = None,
    mirrors: Texts = (),
    checksum: str | None = None,
    sums: StrPath | None = None,
    trust: bool = False,
    base: StrPath | None = None,
    include: Texts = (),
    exclude: Texts = (),
    delete: bool = False,
    allow_mass_delete: bool = False,
    atomic: bool = False,
    max_size: int | None = None,
    follow: bool = False,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Path:
    """Downloads a file, or all the files of a directory, and returns the path written.

    Call it again to resume, repair or update: only the parts that differ are fetched. A file
    gets its name only once it is whole and verified. `url`, `hash`, `signer`, `mirrors`,
    `options` and the errors are those of `open`.

    Args:
        url: It may also be a Metalink's path, which ends in `.meta4`.
        path: Where to write, replacing other content. A file goes into it if it is a folder or
            ends in a slash. The default is the name in the URL, which never replaces anything.
        checksum: `sha256:HEX`, `sha512:HEX` or `blake2b:HEX` of a file, with or without `hash`.
        sums: The path or URL of a list such as SHA256SUMS, which has a line for the URL's name.
        trust: Takes `url` for a pin or a Metalink, and believes its hashes on its host's word.
        base: An older version to copy from, and for packs to build on.
        include: Takes only the members of a directory that match one of these globs.
        exclude: Leaves out the members that match.
        delete: Removes from the folder what the directory does not have, but never the files
            that `signer`, `cacert` and `store` name.
        allow_mass_delete: Lets `delete` remove most of a folder that no download has filled.
        atomic: Builds a folder's new tree beside it, and swaps the two in one step.
        max_size: Refuses a download of more bytes.
        follow: Goes on with each new state of a feed, until its final one. A growing file is
            appended to under its own name, and must start with what `path` has already.
        progress: A tqdm bar, or a function that takes each count of bytes done. It is called
            on this thread, and an exception from it stops the download.
    """
    listed: tuple[str, Literal["sums", "metalink"]] | None = None
    if metalink := _metalink(url, trust):
        if any(each is not None for each in (hash, signer, checksum, sums)):
            raise ValueError("a Metalink takes no hash, signer, checksum or sums")
        source, listed = Mirrors(texts(mirrors, "mirrors"), options), (metalink, "metalink")
    else:
        source = mirrors_of(url, mirrors, options)
        listed = None if sums is None else (os.fsdecode(sums), "sums")
    hash, key = trusted(hash, signer, source)
    if follow and (key is None or checksum is not None or sums is not None):
        raise ValueError("follow=True needs a feed's URL and its signer, and takes no checksum")
    if source.has_pin() and not key and checksum is None and listed is None:
        hash = source.open_pin(hash, trust and hash is None)
    report = reporter(progress, has_total=not follow)
    pins = [each for each in source.urls if is_local_pin(each)]
    handed = [_signer_file(signer), metalink, sums, *pins]
    handed += [options.get("cacert"), options.get("store")]
    job = Download(
        path=None if path is None else local_path(path),
        hash=hash,
        checksum=checksum,
        selection=select(include=include, exclude=exclude),
        delete=bool(delete),
        allow_mass_delete=bool(allow_mass_delete),
        atomic=bool(atomic),
        protected=[os.fsdecode(each) for each in handed if each is not None],
        base=None if base is None else local_path(base),
        max_size=None if max_size is None else count(max_size, "max_size"),
        signers=key,
        follow=bool(follow),
        listed=listed,
    )
    return _native.download(source.for_list(), job, report)


def download_list(
    files: StrPath,
    path: StrPath | None = None,
    *,
    mirrors: Texts = (),
    base: StrPath | None = None,
    include: Texts = (),
    exclude: Texts = (),
    delete: bool = False,
    allow_mass_delete: bool = False,
    atomic: bool = False,
    max_size: int | None = None,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> Path:
    """Downloads the files of a list into the folder `path`, and returns that.

    The other arguments are those of `download`, except that `max_size` limits each file.

    Args:
        files: The path or URL of a list such as SHA256SUMS, of lines of URLs, or of a Metalink.
            The hashes of one at a URL are believed on its host's word.
        path: The default is the current folder, where nothing is replaced.
        mirrors: The URLs below which the list's names are looked for.
    """
    source, place = Mirrors(texts(mirrors, "mirrors"), options), os.fsdecode(files)
    handed = [place, options.get("cacert"), options.get("store")]
    job = Download(
        path=None if path is None else local_path(path),
        hash=None,
        checksum=None,
        selection=select(include=include, exclude=exclude),
        delete=bool(delete),
        allow_mass_delete=bool(allow_mass_delete),
        atomic=bool(atomic),
        protected=[os.fsdecode(each) for each in handed if each],
        base=None if base is None else local_path(base),
        max_size=None if max_size is None else count(max_size, "max_size"),
        signers=None,
        follow=False,
        listed=(place, "files"),
    )
    return _native.download(source.for_list(), job, reporter(progress, has_total=False))


@contextlib.contextmanager
def gateway(
    url: StrPath,
    *,
    hash: str | None = None,
    signer: StrPath | None = None,
    mirrors: Texts = (),
    cache: int = 48 << 20,
    **options: Unpack[Options],
) -> Iterator[str]:
    """Gives a loopback URL that serves only verified bytes, for the time of a `with` block.

    For a directory the URL ends in a slash, and takes a member's path after it. Without a
    `store`, `cache` bytes stay in memory for reading again. The rest is as for `open`.
    """
    source = mirrors_of(url, mirrors, options)
    hash = _required_hash(hash, signer, source)
    server = _native.Gateway(source.remote(), hash, count(cache, "cache"))
    with contextlib.closing(server):
        yield server.url


def _metalink(url: object, trust: bool) -> str | None:
    """`url`, if it is a Metalink that is to be believed."""
    if not isinstance(url, (str, os.PathLike)):
        return None
    text = os.fsdecode(url)
    is_local = "://" not in text and text.lower().endswith((".meta4", ".metalink"))
    return text if is_local or (trust and not _native.is_pin(text)) else None


def mirrors_of(url: object, mirrors: Texts, options: Options) -> Mirrors:
    if isinstance(url, os.PathLike) and is_local_pin(os.fsdecode(url)):
        url = os.fsdecode(url)
    if not isinstance(url, str):
        raise TypeError(f"url must be a string, not {type(url).__name__}")
    return Mirrors(list(dict.fromkeys([url, *texts(mirrors, "mirrors")])), options)


def trusted(
    hash: str | None, signer: StrPath | None, source: Mirrors
) -> tuple[str | None, str | None]:
    """The hash or the signers' fingerprints, whichever the arguments and URLs agree on."""
    if (path := _signer_file(signer)) is not None:
        signer = key_text(path)
    return _native.trusted(hash, None if signer is None else str(signer), source.urls)


def _signer_file(signer: StrPath | None) -> str | None:
    """The path that `signer` is, unless it is a key or a fingerprint."""
    if signer is None or (isinstance(signer, str) and _KEY.match(signer)):
        return None
    return local_path(signer)


def _required_hash(hash: str | None, signer: StrPath | None, source: Mirrors) -> str:
    hash, key = trusted(hash, signer, source)
    if key:
        return source.open_feed(key)
    if source.has_pin():
        return source.open_pin(hash)
    if hash is None:
        raise ValueError(
            "nothing can be verified without a hash; give the BLAKE3 hash, from someone you "
            "trust, as hash= or in the URL as #blake3=HEX, or for a feed its key as signer="
        )
    return hash
