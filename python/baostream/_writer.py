"""Writes a blob piece by piece."""

import functools
import io
import tempfile
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_PART = 4 << 20


class Writer(io.RawIOBase):
    """A binary file that becomes a blob at `commit`, or when its `with` block ends well.

    One that is closed in any other way, or whose write has failed, stores nothing.
    """

    hash: str | None = None
    """The blob's hash, once it is stored."""

    def __init__(self, folder: str | None, store: Callable[[Callable[[], bytes]], str]) -> None:
        # The bytes wait outside the store's own writer, so that the program may fork meanwhile.
        self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._store = store

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        try:
            count = self._spool.write(data)
            # A child of a fork would write out its copy of the buffer too.
            self._spool.flush()
        except OSError:
            self.close()
            raise
        return count

    def tell(self) -> int:
        return self._spool.tell()

    def commit(self) -> str:
        """Stores what was written, closes the file, and returns the hash."""
        if self.hash is None:
            if self.closed:
                raise ValueError("the writer was closed before its commit, so nothing is stored")
            try:
                self._spool.seek(0)
                self.hash = self._store(functools.partial(self._spool.read, _PART))
            finally:
                self.close()
        return self.hash

    def close(self) -> None:
        super().close()
        self._spool.close()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.commit()
        else:
            self.close()
