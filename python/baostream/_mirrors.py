"""A set of mirrors and the way to reach them, as plain data that can be pickled."""

import atexit
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypedDict

from . import _native
from ._arguments import StrPath, count, local_path
from ._process import PerProcess


class Options(TypedDict, total=False):
    """How to reach mirrors. Each function that reads from them takes these as keywords."""

    token: str | None
    """A bearer token, which goes only to the origin of the first URL."""
    headers: Mapping[str, str] | None
    """More headers, which go only there too."""
    allow_http: bool
    """Sends credentials to an `http://` URL beyond this machine, where others can read them."""
    proxy: str | None
    """An HTTP or SOCKS proxy in place of the environment's, or "" for none."""
    cacert: StrPath | None
    """A PEM file of certificates to trust, beside the system's."""
    timeout: float
    """Gives up a request that brings less than 16 KiB in so many seconds. 30 by default."""
    retries: int
    """How often a mirror is tried again without progress in between. 5 by default."""
    connections: int | None
    """The most connections to one host. By default 32, and 128 for small files."""
    limit_rate: int | None
    """The most bytes a second, for all that a process reads with the same options."""
    packs: bool
    """Whether to use packs. True by default."""
    store: StrPath | None
    """The folder of a store to use as a cache. Any number of processes may share it."""
    quota: int | None
    """The most bytes that this cache keeps. The store remembers it, and starts with 10 GiB."""
    offline: bool
    """Asks no host: reads only the cache, and of a feed the last state seen."""


class Connection(NamedTuple):
    """The options, with their defaults."""

    token: str | None
    headers: tuple[tuple[str, str], ...]
    proxy: str | None
    certificates: bytes | None
    timeout: float
    retries: int
    connections: int | None
    limit_rate: int | None
    packs: bool
    allow_http: bool
    store: str | None
    quota: int | None
    offline: bool

    def __repr__(self) -> str:
        """Tracebacks that show variables must not show a token."""
        return "Connection(...)"


class Mirrors:
    def __init__(self, urls: list[str], options: Options) -> None:
        # Another process, or this one later, may be in another folder.
        self.urls = [os.path.abspath(url) if is_local_pin(url) else url for url in urls]
        self._connection = _connection(options)
        self._feed: bytes | None = None
        self._pinned: tuple[str | None, bool] | None = None
        self._hash: str | None = None
        self._remote: PerProcess[_native.Remote] = PerProcess()

    def remote(self) -> _native.Remote:
        return self._remote.get(self._connect)

    def for_list(self) -> _native.Remote:
        """The same for a list, which may have all the URLs itself."""
        return self.remote() if self.urls else _client(os.getpid(), self._connection).without_urls()

    def open_feed(self, signer: str) -> str:
        """Reads their feed and returns its hash. From then on they stand for that version."""
        self._feed = self.remote().latest(signer)
        return self._reconnect()

    def has_pin(self) -> bool:
        return bool(self.urls) and _native.is_pin(self.urls[0])

    def open_pin(self, hash: str | None, trust: bool = False) -> str:
        """Reads their pin and returns its data's hash. From then on they stand for that data."""
        self._pinned = hash, trust
        return self._reconnect()

    def reader(self, address: tuple[str, bool]) -> _native.Reader:
        return self.remote().reader(address)

    def _connect(self) -> _native.Remote:
        remote = _client(os.getpid(), self._connection).remote(self.urls, self._feed, self._pinned)
        if self._hash not in (None, remote.hash):
            raise _native.VerificationError("the pin has been replaced since it was opened")
        return remote

    def _reconnect(self) -> str:
        self._remote.clear()
        self._hash = self.remote().hash
        if self._hash is None:
            raise ValueError("the URL names no feed or pin")
        return self._hash


def is_local_pin(url: str) -> bool:
    return "://" not in url and _native.is_pin(url)


@functools.lru_cache(maxsize=16)
def _client(process: int, connection: Connection) -> _native.Client:
    """Calls with the same options share their connections, within one process."""
    client = _native.Client(connection)
    if connection.store is not None:
        atexit.register(client.flush)
    return client


def _connection(options: Options) -> Connection:
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unknown argument {name!r}; options are {list(Options.__annotations__)}")
    headers, cacert = options.get("headers") or {}, options.get("cacert")
    if not isinstance(headers, Mapping):
        raise TypeError("headers must be a dict of names and values")
    store, quota = options.get("store"), options.get("quota")
    if store is None and (quota is not None or options.get("offline")):
        raise ValueError("quota and offline are for a cache; name the cache's folder with store=")
    return Connection(
        token=options.get("token"),
        headers=tuple(headers.items()),
        proxy=options.get("proxy"),
        certificates=None if cacert is None else Path(cacert).read_bytes(),
        timeout=options.get("timeout", 30),
        retries=options.get("retries", 5),
        connections=options.get("connections"),
        limit_rate=options.get("limit_rate"),
        packs=bool(options.get("packs", True)),
        allow_http=bool(options.get("allow_http", False)),
        store=None if store is None else os.path.abspath(local_path(store)),
        quota=None if quota is None else count(quota, "quota"),
        offline=bool(options.get("offline", False)),
    )
