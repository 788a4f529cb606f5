import os
import subprocess
from pathlib import Path

import pytest
from samples import write_tree

import baostream

# From BLAKE3's test vectors.
EMPTY = "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262"
ZERO = "2d3adedff11b61f14c886e35afa036736dcd87a74d27b5c1510225d0f592e213"


def test_bytes_and_files_have_their_blake3_hash():
    write_tree(Path(), {"empty": b"", "zero": b"\0"})
    assert baostream.hash(b"") == baostream.hash("empty") == EMPTY
    assert baostream.hash(bytearray(1)) == baostream.hash(Path("zero")) == ZERO


def test_a_pipe_is_refused_without_a_wait_for_its_writer():
    os.mkfifo("pipe")
    pytest.raises(OSError, baostream.hash, "pipe").match("not a regular file")


def test_a_folder_has_the_hash_that_the_command_gives(tree, command):
    (tree.folder / "link").symlink_to("README.md")
    for flags, options in [
        ([], {}),
        (["--archive"], {"archive": True}),
        (["--dereference"], {"dereference": True}),
        (["--files-only"], {"files_only": True}),
        (["--exclude", "*.bin"], {"exclude": "*.bin"}),
    ]:
        printed = subprocess.check_output([command, "hash", "-r", *flags, tree.folder], text=True)
        assert baostream.hash(tree.folder, **options) == printed[:64]
        assert baostream.publish(tree.folder, "site", **options) == printed[:64]


def test_progress_counts_every_byte(tree):
    for call in [baostream.hash, lambda path, **rest: baostream.publish(path, "site", **rest)]:
        steps = []
        call(tree.folder, progress=steps.append)
        assert sum(steps) == sum(map(len, tree.files.values()))


def test_a_wrong_argument_raises_with_its_cause(tree):
    with pytest.raises(FileNotFoundError) as caught:
        baostream.hash("missing")
    assert caught.value.filename == "missing"
    pytest.raises(TypeError, baostream.hash, 5)
    pytest.raises(FileNotFoundError, baostream.publish, "missing")
    pytest.raises(ValueError, baostream.publish, tree.folder, tree.folder / "site").match("itself")
    for level in [-1, 0, 20, 1000]:
        pytest.raises(ValueError, baostream.publish, tree.folder, "site", level=level).match("19")
