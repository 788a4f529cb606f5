"""Blobs by their hash, in a folder or a bucket."""

import contextlib
import functools
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any

from . import _native
from ._arguments import StrPath, Texts, local_path, select
from ._file import File
from ._process import PerProcess
from ._writer import Writer


class Store:
    """Blobs by their BLAKE3 hash, in a folder or at `s3://BUCKET/PREFIX`.

    A place that is new or empty becomes a store. Every read is verified, and every write is
    durable when it returns. Threads, processes and the `baostream` command may share a store.
    `hash in store` and iteration see the blobs that are whole.

    Args:
        quota: The most bytes that the cache may take. The store remembers it.
        evictable: Leaves what is put to the cache, which drops what was least recently read.
            A power cut may lose such blobs. Their names go with them, and only an evictable
            `Store` resolves those.
        bucket_options: Stand for variables such as `AWS_ENDPOINT_URL` and `AWS_ACCESS_KEY_ID`.
    """

    def __init__(
        self,
        location: StrPath,
        *,
        quota: int | None = None,
        evictable: bool = False,
        bucket_options: Mapping[str, str] | None = None,
    ) -> None:
        text = os.fsdecode(location)
        # It is opened again after a fork, perhaps in another working folder.
        is_url = re.match(r"[A-Za-z0-9]{2,}:/", text)
        self._location = text if is_url else os.path.abspath(local_path(text))
        self._scratch = None if is_url else os.path.join(self._location, "tmp")
        self._store: PerProcess[_native.Store] = PerProcess()
        self._quota = quota
        self._is_evictable = evictable
        self._bucket_options = dict(bucket_options or {})
        with self._opened():
            # Another process may change it from now on.
            self._quota = None
        if not is_url:
            _in_folders[self] = None

    def put(self, data: bytes | bytearray | memoryview, *, name: str | None = None) -> str:
        """Stores bytes, and returns their hash. The same commit points `name` at them."""
        if not isinstance(data, bytes):
            data = memoryview(data).tobytes()
        with self._opened() as store:
            return store.put(data, name)

    def writer(self, *, name: str | None = None) -> Writer:
        """A binary file that becomes a blob at its commit. `name` is as for `put`."""
        if name is not None:
            with self._opened() as store:
                store.check_name(name)

        def put(read: Callable[[], bytes]) -> str:
            with self._opened() as store:
                return store.put_parts(read, name)

        return Writer(self._scratch, put)

    def add(
        self,
        path: StrPath,
        *,
        name: str | None = None,
        exclude: Texts = (),
        archive: bool = False,
        dereference: bool = False,
        files_only: bool = False,
    ) -> str:
        """Copies a file or a folder in, and returns its hash.

        `name` is as for `put`, and the other keywords are `publish`'s.
        """
        selection = select(
            exclude=exclude, archive=archive, dereference=dereference, files_only=files_only
        )
        with self._opened() as store:
            return store.add(local_path(path), selection, name)

    def get(self, hash: str) -> bytes:
        """All of a blob."""
        with self.open(hash) as file:
            return file.read()

    def open(self, hash: str) -> File:
        """Opens a blob, to stream it or seek in it."""
        agreed = _native.hex(hash)
        file = File(functools.partial(self._reader, agreed), agreed)
        _forks.close_first(file._reader)
        return file

    def export(self, hash: str, path: StrPath) -> None:
        """Writes a blob to a file, or a directory's files to a folder."""
        with self._opened() as store:
            store.export(hash, local_path(path))

    def remove(self, hash: str) -> bool:
        """Undoes the adding of a blob. It returns False if a name or a directory keeps it."""
        with self._opened() as store:
            return store.remove(hash)

    def remove_older_than(self, age: timedelta) -> list[str]:
        """Undoes the puts, adds and uploads older than `age`, and returns the hashes deleted.

        What a name or a feed points at stays.
        """
        with self._opened() as store:
            return store.remove_older_than(age)

    def set_name(self, name: str, hash: str) -> None:
        """Points a name at a blob, which keeps it. A name that exists is moved."""
        with self._opened() as store:
            store.set_name(name, hash)

    def resolve(self, name: str) -> str:
        """The hash that a name points at."""
        with self._opened() as store:
            return store.resolve(name)

    def remove_name(self, name: str) -> None:
        """Drops a name. Its blob stays at least until `gc`."""
        with self._opened() as store:
            store.remove_name(name)

    def names(self) -> dict[str, str]:
        """All names, each with its hash."""
        with self._opened() as store:
            return dict(store.names())

    def gc(self) -> int:
        """Deletes the blobs that nothing keeps, and returns the bytes freed."""
        with self._opened() as store:
            return store.gc()

    def __contains__(self, hash: str) -> bool:
        with self._opened() as store:
            return store.has(hash)

    def __iter__(self) -> Iterator[str]:
        after = None
        while True:
            with self._opened() as store:
                page = store.page(after)
            if not page:
                return
            yield from (hash for hash, is_whole in page if is_whole)
            after = page[-1][0]

    def __repr__(self) -> str:
        return f"baostream.Store({self._location!r})"

    def _reader(self, hash: str) -> _native.Reader:
        with self._opened() as store:
            return store.reader(hash)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[_native.Store]:
        with _forks.held_off():
            _forks.close_first(self._store)
            yield self._store.get(self._open)

    def _open(self) -> _native.Store:
        return _native.Store(self._location, self._quota, self._bucket_options, self._is_evictable)


def open_folders() -> list[str]:
    """The folders of the stores that this process has open."""
    return [store._location for ref in _in_folders.keyrefs() if (store := ref()) is not None]


class _Forks:
    """Closes every store before a fork, which waits for the calls under way.

    A child that inherits an open SQLite database believes that it holds the parent's locks, even
    through a new connection, and may then lose what it writes.
    """

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._close, after_in_parent=self._resume, after_in_child=self._reset
            )

    def close_first(self, handle: PerProcess[Any]) -> None:
        with self._changed:
            self._handles.add(handle)

    @contextlib.contextmanager
    def held_off(self) -> Iterator[None]:
        changed, callers = self._changed, self._callers
        with changed:
            changed.wait_for(lambda: not self._waiting)
            callers.append(threading.get_ident())
        try:
            yield
        finally:
            with changed:
                callers.remove(threading.get_ident())
                changed.notify_all()

    def _close(self) -> None:
        self._changed.acquire()
        self._waiting += 1
        self._changed.wait_for(lambda: set(self._callers) <= {threading.get_ident()})
        for handle in self._handles:
            handle.clear()

    def _resume(self) -> None:
        self._waiting -= 1
        self._changed.notify_all()
        self._changed.release()

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._callers: list[int] = []
        self._waiting = 0
        self._handles: weakref.WeakSet[PerProcess[Any]] = weakref.WeakSet()


_forks = _Forks()
_in_folders: weakref.WeakKeyDictionary[Store, None] = weakref.WeakKeyDictionary()
