"""Arguments that several functions share, in the forms that the native module takes."""

import operator
import os
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

StrPath: TypeAlias = str | os.PathLike[str]
Texts: TypeAlias = str | Iterable[str]


@runtime_checkable
class Bar(Protocol):
    """A progress bar such as tqdm's."""

    total: Any

    def update(self, n: int, /) -> object: ...


Progress: TypeAlias = Callable[[int], object] | Bar
Reporter: TypeAlias = Callable[[int, int | None], None]


class Selection(NamedTuple):
    """Which of a folder's entries to take."""

    include: list[str]
    exclude: list[str]
    archive: bool
    dereference: bool
    files_only: bool
    allow_secrets: bool
    withheld: list[str]


def select(
    *,
    include: Texts = (),
    exclude: Texts = (),
    archive: bool = False,
    dereference: bool = False,
    files_only: bool = False,
    allow_secrets: bool = False,
    withheld: Iterable[str] = (),
) -> Selection:
    if sum(map(bool, [archive, dereference, files_only])) > 1:
        raise ValueError("give only one of archive, dereference and files_only")
    return Selection(
        include=texts(include, "include"),
        exclude=texts(exclude, "exclude"),
        archive=bool(archive),
        dereference=bool(dereference),
        files_only=bool(files_only),
        allow_secrets=bool(allow_secrets),
        withheld=list(withheld),
    )


def texts(given: Texts, name: str) -> list[str]:
    """A list of strings, where a single one stands for a list of it."""
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for item in items:
        if not isinstance(item, str):
            raise TypeError(f"{name} takes strings, not {type(item).__name__}")
    return items


def local_path(path: StrPath) -> str:
    """Refuses a URL, which would otherwise become a folder named `https:`."""
    text = os.fsdecode(path)
    if not text:
        raise ValueError("the path is empty")
    if scheme := re.match(r"[A-Za-z0-9]{2,}://", text):
        raise ValueError(f"{scheme[0]}… is a URL, and a local path is needed here")
    return text


def key_text(path: StrPath) -> str:
    """What is in a key's file. The native module says if that is no key."""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(1 << 16)


def count(value: int, name: str) -> int:
    """A number of bytes, cut to the most that any file can have."""
    if operator.index(value) < 0:
        raise ValueError(f"{name} must not be negative")
    return min(operator.index(value), 2**63 - 1)


def reporter(progress: Progress | None, *, has_total: bool = True) -> Reporter | None:
    """Turns the bytes done and in all into the steps that `progress` takes."""
    if progress is None:
        return None
    update = progress.update if isinstance(progress, Bar) else progress
    if not callable(update):
        raise TypeError("progress must be a tqdm bar, or a function that takes a count of bytes")
    told = 0

    def report(done: int, total: int | None) -> None:
        nonlocal told
        if isinstance(progress, Bar) and has_total and total is not None:
            progress.total = total
        step, told = done - told, done
        if step:
            update(step)

    return report
