"""A blob as a binary file object."""

from __future__ import annotations

import errno
import io
import operator
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import _native
from ._process import PerProcess

if TYPE_CHECKING:
    from typing_extensions import Buffer

# `readinto` fills a large buffer in steps of this size, so as not to need its memory twice.
_STEP = 1 << 20


class File(io.BufferedIOBase):
    """A read-only binary file that returns only verified bytes. `baostream.open` makes one.

    It reads ahead only while reads follow one another. After a read that fails or is
    interrupted it is where it was, and can be read again. It goes on working after a fork,
    with a position of its own in each process, and it can be pickled.
    """

    mode = "rb"
    hash: str
    """Its BLAKE3 hash, in hex."""
    size: int
    """Its verified length in bytes."""

    def __init__(self, connect: Callable[[], _native.Reader], hash: str) -> None:
        self._connect = connect
        self._position = 0
        self._lock: PerProcess[threading.RLock] = PerProcess()
        self._reader: PerProcess[_native.Reader] = PerProcess()
        self.hash = hash
        self.size = self._reader.get(connect).size

    def read(self, size: int | None = -1, /) -> bytes:
        """The next `size` bytes, or fewer only at the end. By default, all the rest."""
        with self._locked():
            start = self._start()
            size = self._limit(size)
            data = self._reader.get(self._connect).read(start, size, start + size)
            self._position += size
            return data

    def readinto(self, buffer: Buffer, /) -> int:
        """Fills `buffer`, unless the file ends first, and returns the count of bytes."""
        with self._locked(), memoryview(buffer) as whole:
            if whole.readonly:
                raise TypeError("readinto needs a buffer that can be written to")
            start = self._start()
            size = self._limit(whole.nbytes)
            for done in range(0, size, _STEP):
                step = min(_STEP, size - done)
                data = self._reader.get(self._connect).read(start + done, step, start + size)
                whole.cast("B")[done : done + step] = data
            self._position += size
            return size

    def read1(self, size: int | None = -1, /) -> bytes:
        """Up to `size` bytes, and no more than have arrived once there are any."""
        with self._locked():
            data = self._peek(self._start(), self._limit(size), is_line=False)
            self._position += len(data)
            return data

    def peek(self, size: int = 0, /) -> bytes:
        """Some of the next bytes, without moving on."""
        with self._locked():
            start = self._start()
            limit = self._limit(max(size, io.DEFAULT_BUFFER_SIZE))
            return self._peek(start, limit, is_line=False)

    def readline(self, size: int | None = -1, /) -> bytes:
        """The next line with its newline, or its first `size` bytes."""
        with self._locked():
            position = self._start()
            end = position + self._limit(size)
            parts = []
            while position < end:
                parts.append(self._peek(position, end - position, is_line=True))
                position += len(parts[-1])
                if parts[-1].endswith(b"\n"):
                    break
            self._position = position
            return b"".join(parts)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """Moves to `offset`, which fetches nothing, and returns the new position."""
        with self._locked():
            if whence not in (io.SEEK_SET, io.SEEK_CUR, io.SEEK_END):
                raise ValueError(f"whence must be 0, 1 or 2, not {whence!r}")
            position = (0, self._position, self.size)[whence] + operator.index(offset)
            if position < 0 and whence != io.SEEK_SET:
                # zipfile relies on this to pass over a file that is too short.
                raise OSError(errno.EINVAL, "cannot seek to before the start")
            if not 0 <= position < 2**63:
                raise ValueError(f"cannot seek to {position}")
            self._position = position
            return position

    def tell(self) -> int:
        with self._locked():
            return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        """Stops reading ahead."""
        super().close()
        self._reader.clear()

    def __reduce__(self) -> tuple[object, ...]:
        with self._locked():
            return File.__new__, (type(self),), vars(self).copy()

    def __repr__(self) -> str:
        return f"<baostream.File {self.hash}>"

    def _locked(self) -> threading.RLock:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        return self._lock.get(threading.RLock)

    def _start(self) -> int:
        """Where a read starts, which is then the position. The caller holds the lock."""
        return self._position

    def _limit(self, size: int | None) -> int:
        """How many bytes a read of `size` gives."""
        rest = max(self.size - self._position, 0)
        size = -1 if size is None else operator.index(size)
        return rest if size < 0 else min(size, rest)

    def _peek(self, start: int, limit: int, *, is_line: bool) -> bytes:
        reader = self._reader.get(self._connect)
        size = limit and min(limit, reader.available(start, is_line))
        return reader.read(start, size, start + size)


class SharedFile(File):
    """A file on which threads may each `seek` and then read, with no lock around the two.

    DuckDB does so. A read starts where its own thread last sought, if that has not read since.
    """

    def __init__(self, connect: Callable[[], _native.Reader], hash: str) -> None:
        super().__init__(connect, hash)
        # By the system's id of a thread. Python forgets a foreign thread between its calls,
        # and soon gives its own ids to other threads.
        self._sought: PerProcess[dict[int, int]] = PerProcess()
        self._last_seeker: int | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        with self._locked():
            if whence != io.SEEK_SET:
                self._position = self.tell()
            position = super().seek(offset, whence)
            if whence == io.SEEK_SET:
                self._last_seeker = threading.get_native_id()
                self._sought.get(dict)[self._last_seeker] = position
            else:
                self._sought.get(dict).pop(threading.get_native_id(), None)
                self._last_seeker = None
            return position

    def tell(self) -> int:
        with self._locked():
            return self._sought.get(dict).get(threading.get_native_id(), self._position)

    def _start(self) -> int:
        sought = self._sought.get(dict)
        if (position := sought.pop(threading.get_native_id(), None)) is not None:
            self._position = position
        elif self._last_seeker is not None:
            # One thread has sought for another to read.
            sought.pop(self._last_seeker, None)
        self._last_seeker = None
        return self._position
