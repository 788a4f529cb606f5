"""The fsspec file system for `baostream://HASH/path` and `baostream://NAME.pin/path`."""

from __future__ import annotations

import errno
import functools
import operator
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeAlias

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.utils import isfilelike

from . import _native
from ._arguments import Texts, texts
from ._file import SharedFile
from ._mirrors import Mirrors, Options, is_local_pin
from ._native import UnavailableError

if TYPE_CHECKING:
    from typing_extensions import Unpack

# A blob's hash, and whether it is a member of a directory.
_Address: TypeAlias = tuple[str, bool]

_PIN = re.compile(r"(.*?[^/]\.pin)(?:/(.*))?\Z", re.DOTALL)
_END = 2**63 - 1
_KEPT_LISTINGS = 64
# What fsspec itself adds to a file system's arguments.
_FSSPEC_OPTIONS = {
    "use_listings_cache",
    "listings_expiry_time",
    "max_paths",
    "asynchronous",
    "loop",
}


class _Entry(NamedTuple):
    type: str
    detail: str = ""
    """A file's hash, or a link's target."""
    size: int = 0


class _Listing:
    """All that lies under one hash, by path. The hash itself has the empty path."""

    def __init__(self, mirrors: Mirrors, hash: str) -> None:
        self.mirrors = mirrors
        size, self._directory = mirrors.remote().describe(hash)
        root = _Entry("file", hash, size) if self._directory is None else _Entry("directory")
        self.entries = {"": root}
        self.children: dict[str, list[str]] = {}
        for path, *facts in self._directory.entries() if self._directory else ():
            entry = _Entry._make(facts)
            while path not in self.entries:
                parent = path.rpartition("/")[0]
                self.entries[path] = entry
                self.children.setdefault(parent, []).append(path)
                path, entry = parent, _Entry("directory")

    def resolve(self, path: str) -> str | None:
        """The path that `path` leads to through any links. A broken link raises."""
        if path in self.entries and self.entries[path].type != "link":
            return path
        return self._directory.resolve(path) if self._directory else None

    def within(self, folder: str, real: str, *, is_walk: bool) -> Iterator[tuple[str, _Entry]]:
        """The entries of `folder`, which leads to `real`. A link stands for what it leads to."""
        for child in sorted(self.children.get(real, ())):
            path = f"{folder}/{child.rpartition('/')[2]}".lstrip("/")
            entry = self.entries[child]
            if entry.type == "link":
                try:
                    entry = self._follow(path)
                except UnavailableError:
                    # A walk that passed it over would give too few files.
                    if is_walk:
                        raise
            yield path, entry

    def _follow(self, link: str) -> _Entry:
        target = self.resolve(link)
        names = link.split("/")
        if target is None or any(
            self.resolve("/".join(names[:count])) == target for count in range(len(names))
        ):
            raise UnavailableError(f"{link!r} is a link to a folder above it, so a walk has no end")
        return self.entries[target]


class _Roots:
    """The mirrors and listings of what a path may start with: a hash, or a pin on the disk."""

    def __init__(self, urls: list[str], options: Options) -> None:
        self._options = options
        self._given = Mirrors(urls, options)
        self._given.for_list()
        self._opened = functools.lru_cache(_KEPT_LISTINGS)(self._open)
        self._listed = functools.lru_cache(_KEPT_LISTINGS)(_Listing)

    def open(self, root: str) -> tuple[Mirrors, str]:
        """Its mirrors and its hash."""
        if is_local_pin(root):
            # fsspec keeps a file system for good, and the pin may be made anew meanwhile.
            found = os.stat(root)
            return self._opened(os.path.abspath(root), (found.st_ino, found.st_mtime_ns))
        if not self._given.urls:
            raise ValueError('give the hosts to read from, as mirrors=["https://host/"]')
        hash = _native.hex(root)
        return self._opened(hash, None) if self._given.has_pin() else (self._given, hash)

    def listing(self, root: str) -> _Listing:
        return self._listed(*self.open(root))

    def _open(self, root: str, version: object) -> tuple[Mirrors, str]:
        is_pin = is_local_pin(root)
        mirrors = Mirrors([root, *self._given.urls] if is_pin else self._given.urls, self._options)
        return mirrors, mirrors.open_pin(None if is_pin else root)


class FileSystem(AbstractFileSystem):
    """A read-only file system of all the blobs and directories on a set of mirrors.

    A path is `HASH` for a blob, or `HASH/path` within a directory. The path of a pin on the disk
    can stand in place of the hash, and then needs no mirrors. fsspec finds this class by itself,
    and passes it the storage options.

    Args:
        mirrors: Bases that end in a slash, under which `blobs/HASH` lies, or the URLs of a file.
            The first may be a pin.
        options: See `baostream.Options`.
    """

    protocol = "baostream"

    def __init__(self, mirrors: Texts = (), **options: Unpack[Options]) -> None:
        super().__init__()
        ours = options.copy()
        for name in _FSSPEC_OPTIONS:
            ours.pop(name, None)  # type: ignore[misc]
        self._roots = _Roots(texts(mirrors, "mirrors"), ours)

    def info(self, path: str, **kwargs: Any) -> dict[str, Any]:
        """An entry's `name`, `type` and `size`, with a file's `hash`. It follows links."""
        name = self._strip_protocol(path)
        return _info(name, self._entry(name))

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        """The entries in a folder, or a file itself. Only a link that cannot be followed has
        the type `link`, with a `destination`."""
        name = self._strip_protocol(path)
        listing, real = self._find(name)
        found = {name: listing.entries[real]}
        if found[name].type == "directory":
            root, inside = _split(name)
            children = listing.within(inside, real, is_walk=kwargs.get("_is_walk", False))
            found = {f"{root}/{child}": entry for child, entry in children}
        return [_info(*item) for item in found.items()] if detail else list(found)

    def modified(self, path: str) -> datetime:
        """The start of 1970, since nothing under a hash ever changes. DuckDB asks for this."""
        self.info(path)
        return datetime.fromtimestamp(0, timezone.utc)

    # fsspec's own forms of these take any failure, even tampering, for a missing file.

    def exists(self, path: str, **kwargs: Any) -> bool:
        return self._type(path) is not None

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._type(path) == "directory"

    def walk(self, path: str, *args: Any, **kwargs: Any) -> Iterator[Any]:
        self._listed(_split(self._strip_protocol(path))[0])
        yield from super().walk(path, *args, **kwargs | {"_is_walk": True})

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        """The bytes `[start:end]` of a file. Nothing is read ahead."""
        data: bytes = self.cat_ranges([path], [start], [end], on_error="raise")[0]
        return data

    def cat_ranges(
        self,
        paths: list[str],
        starts: Iterable[int | None] | int | None,
        ends: Iterable[int | None] | int | None,
        max_gap: int | None = None,
        on_error: str = "return",
        **kwargs: Any,
    ) -> list[Any]:
        """Reads many ranges side by side. One that fails gives its exception, or raises it."""
        if isinstance(paths, str):
            raise TypeError("paths must be a list, with a path for each range")
        firsts, lasts = _bounds(starts, len(paths), 0), _bounds(ends, len(paths), _END)
        results: dict[int, bytes | Exception] = {}
        wanted: dict[Mirrors, dict[int, tuple[_Address, int, int]]] = {}
        for index, path in enumerate(paths):
            try:
                mirrors, address = self._address(path)
                wanted.setdefault(mirrors, {})[index] = address, firsts[index], lasts[index]
            except Exception as error:
                if on_error != "return":
                    raise
                results[index] = error
        for mirrors, ranges in wanted.items():
            read = mirrors.remote().read_ranges(list(ranges.values()))
            for index, result in zip(ranges, read, strict=True):
                if isinstance(result, Exception) and on_error != "return":
                    raise result
                results[index] = result
        return [results[index] for index in range(len(paths))]

    def cat(
        self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any
    ) -> Any:
        """The bytes of a file, or for a list or a glob a dict of them, read side by side.

        `on_error` is for paths that are not there. A file that is there and cannot be read always
        raises, since fsspec's mapper would drop it.
        """
        paths = self.expand_path(path, recursive=recursive)
        start, end = kwargs.get("start"), kwargs.get("end")
        if not isinstance(path, list) and paths == [self._strip_protocol(path)]:
            return self.cat_file(paths[0], start, end)
        if recursive or not isinstance(path, list):
            paths = [each for each in paths if not self.isdir(each)]
        read = self.cat_ranges(paths, start, end, on_error=on_error.replace("omit", "return"))
        for result in read:
            if isinstance(result, UnavailableError | _native.VerificationError):
                raise result
        found = zip(paths, read, strict=True)
        return {name: data for name, data in found if on_error != "omit" or isinstance(data, bytes)}

    def get_file(
        self,
        rpath: str,
        lpath: Any = None,
        callback: Any = DEFAULT_CALLBACK,
        outfile: Any = None,
        **kwargs: Any,
    ) -> None:
        """Downloads a file, which gets its name only once it is whole, as caches rely on."""
        if outfile is not None or isfilelike(lpath) or self.isdir(rpath):
            super().get_file(rpath, lpath, callback, outfile, **kwargs)
            return

        def report(done: int, total: int | None) -> None:
            callback.set_size(total)
            callback.absolute_update(done)

        mirrors, address = self._address(rpath)
        os.makedirs(os.path.dirname(os.path.abspath(lpath)), exist_ok=True)
        while True:
            try:
                mirrors.remote().save(address, os.fspath(lpath), report)
                return
            except BlockingIOError:
                # Another thread or worker is filling the same cache, and its file will do.
                time.sleep(0.05)

    def open(self, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        """Opens a file for reading. Threads may share it, if each seeks before it reads."""
        return super().open(path, mode, *args, **kwargs | {"_is_direct": True})

    def _open(self, path: str, mode: str = "rb", *args: Any, **kwargs: Any) -> Any:
        if mode != "rb":
            raise _error(errno.EROFS, path)
        mirrors, address = self._address(path)
        if kwargs.get("_is_direct"):
            return SharedFile(functools.partial(mirrors.reader, address), address[0])
        # fsspec's caches call this themselves, and keep what a read that failed has left.
        if kwargs.get("cache_type") == "none":
            raise NotImplementedError(
                "blockcache:: keeps zeros for a block that failed; use simplecache:: or filecache::"
            )
        return self._copy_of(mirrors, address)

    def _copy_of(self, mirrors: Mirrors, address: _Address) -> IO[bytes]:
        """All of a file, verified, in a temporary one."""
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        with SharedFile(functools.partial(mirrors.reader, address), address[0]) as file:
            shutil.copyfileobj(file, copy)
        copy.seek(0)
        return copy

    def _refuse(self, *args: Any, **kwargs: Any) -> None:
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    mkdir = makedirs = rmdir = rm_file = cp_file = _refuse

    def _entry(self, name: str) -> _Entry:
        listing, real = self._find(name)
        return listing.entries[real]

    def _find(self, name: str) -> tuple[_Listing, str]:
        """The listing that has `name`, and the path in it that has no links."""
        root, inside = _split(name)
        listing = self._listed(root) if inside else self._roots.listing(root)
        real = listing.resolve(inside)
        if real is None:
            raise _error(errno.ENOENT, name)
        return listing, real

    def _listed(self, root: str) -> _Listing:
        """The listing of a folder. Without it, nothing in the folder is known to be missing."""
        try:
            return self._roots.listing(root)
        except OSError as error:
            raise UnavailableError(f"cannot read the directory {root}: {error}") from error

    def _type(self, path: str) -> str | None:
        try:
            return self._entry(self._strip_protocol(path)).type
        except FileNotFoundError:
            return None
        except OSError as error:
            raise UnavailableError(f"cannot tell what {path} is: {error}") from error

    def _address(self, path: str) -> tuple[Mirrors, _Address]:
        """The mirrors of the file at `path`, and its address there."""
        name = self._strip_protocol(path)
        root, inside = _split(name)
        if not inside and not is_local_pin(root):
            mirrors, hash = self._roots.open(root)
            return mirrors, (hash, False)
        listing, real = self._find(name)
        entry = listing.entries[real]
        if entry.type == "directory":
            raise _error(errno.EISDIR, name)
        return listing.mirrors, (entry.detail, bool(inside))


def _split(name: str) -> tuple[str, str]:
    """The hash or the pin that `name` starts with, and the path inside that."""
    root, _, inside = name.partition("/")
    pin = _PIN.match(name)
    if pin is None or _is_hash(root):
        return root, inside
    return pin[1], pin[2] or ""


def _is_hash(text: str) -> bool:
    try:
        _native.hex(text)
    except ValueError:
        return False
    return True


def _info(name: str, entry: _Entry) -> dict[str, Any]:
    details = {"file": {"hash": entry.detail}, "link": {"destination": entry.detail}}
    return {"name": name, "type": entry.type, "size": entry.size, **details.get(entry.type, {})}


def _bounds(given: Iterable[int | None] | int | None, count: int, default: int) -> list[int]:
    bounds = list(given) if isinstance(given, Iterable) else [given] * count
    if len(bounds) != count:
        raise ValueError("paths, starts and ends must have the same length")
    return [default if it is None else max(-_END, min(operator.index(it), _END)) for it in bounds]


def _error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)
