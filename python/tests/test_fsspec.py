import random
from pathlib import Path

import fsspec
import numpy
import pyarrow.parquet
import pytest
from samples import KIB, MIB, flip, noise, read_tree, write_parquet

import baostream


@pytest.fixture
def fs(nginx):
    return fsspec.filesystem("baostream", mirrors=[nginx.url], skip_instance_cache=True)


def test_the_entry_point_is_all_that_it_takes(blob, script):
    code = """
        import fsspec
        with fsspec.open(f"baostream://{args[0]}", mirrors=[args[1]]) as file:
            print(len(file.read()))
    """
    assert script(code, blob.hash, blob.url).communicate()[0] == f"{len(blob.data)}\n"


def test_a_directory_is_listed_and_globbed(fs, tree):
    root = tree.hash
    assert fs.ls(f"baostream://{root}/", detail=False) == [
        f"{root}/{name}" for name in ["README.md", "empty", "train"]
    ]
    assert fs.glob(f"{root}/**/*.bin") == [f"{root}/train/0.bin", f"{root}/train/1.bin"]
    assert fs.find(root) == [f"{root}/{name}" for name in sorted(tree.files)]
    assert fs.du(root) == sum(map(len, tree.files.values()))
    name, hash = f"{root}/README.md", baostream.hash(b"# Samples\n")
    assert fs.ls(name) == [{"name": name, "type": "file", "size": 10, "hash": hash}]
    assert fs.modified(name).timestamp() == 0
    assert fs.isdir(f"{root}/train/notes") and fs.isfile(name)
    assert not fs.exists(f"{root}/test") and not fs.exists("ab" * 32)


def test_members_are_read_as_bytes_text_or_copies(fs, tree, nginx):
    name = "train/notes/é #1?.txt"
    with fs.open(f"{tree.hash}/{name}", "rt", encoding="utf-8") as text:
        assert text.read() == "café\n"
    with fsspec.open_files(f"baostream://{tree.hash}/train/*.bin", mirrors=nginx.url) as files:
        assert [len(file.read()) for file in files] == [2 * MIB, 70_000]
    everything = fs.cat(tree.hash, recursive=True)
    assert everything == {f"{tree.hash}/{name}": data for name, data in tree.files.items()}
    fs.get(f"{tree.hash}/", "copy", recursive=True)
    assert read_tree(Path("copy")) == tree.files


def test_ranges_are_those_of_a_slice(fs, tree):
    bounds = [None, 0, 5, 20_000, 70_000, 2**70, -1, -20_000, -(2**70)]
    starts, ends = zip(*[(start, end) for start in bounds for end in bounds], strict=True)
    data, paths = tree.files["train/1.bin"], [f"{tree.hash}/train/1.bin"] * len(starts)
    expected = [data[start:end] for start, end in zip(starts, ends, strict=True)]
    assert fs.cat_ranges(paths, starts, ends) == expected


def test_each_range_fails_by_itself(fs, tree):
    flip(tree.stored("train/0.bin"), MIB)
    paths = [f"{tree.hash}/{name}" for name in ["train/0.bin", "missing", "README.md"]]
    changed, missing, good = fs.cat_ranges(paths, [MIB, 0, 2], [MIB + 1, 1, 9])
    assert (type(changed), type(missing)) == (baostream.VerificationError, FileNotFoundError)
    assert good == b"Samples"
    with pytest.raises(baostream.VerificationError):
        fs.cat(paths[0])


def test_a_changed_listing_is_not_taken_for_a_missing_file(fs, tree, nginx):
    flip(nginx.site / "blobs" / tree.hash, 50)
    for call in [fs.exists, fs.isfile, fs.isdir, fs.ls, fs.find, fs.open]:
        pytest.raises(baostream.VerificationError, call, f"{tree.hash}/train")
    pytest.raises(baostream.VerificationError, fs.glob, f"{tree.hash}/*")


@pytest.mark.parametrize("cache", ["simplecache", "filecache"])
def test_a_cache_in_front_of_it_keeps_only_what_verified(tree, nginx, cache):
    def read():
        url = f"{cache}::baostream://{tree.hash}/train/0.bin"
        options = {"baostream": {"mirrors": nginx.url}, cache: {"cache_storage": "cache"}}
        with fsspec.open(url, **options) as file:
            return file.read()

    flip(tree.stored("train/0.bin"), MIB)
    pytest.raises(baostream.VerificationError, read)
    flip(tree.stored("train/0.bin"), MIB)
    assert read() == tree.files["train/0.bin"]


def test_it_reads_ahead_only_while_reading_is_sequential(put, nginx):
    blob = put("blob.bin", noise(32 * MIB))
    with fsspec.open(f"baostream://{blob.hash}", mirrors=[blob.url]) as file:
        for group in random.Random(0).sample(range(0, 2048, 8), 50):
            file.seek(group * 16 * KIB)
            assert file.read(16 * KIB) == blob.data[group * 16 * KIB :][: 16 * KIB]
        assert nginx.sent() < 1.5 * 50 * 16 * KIB
        file.seek(0)
        for _ in range(128):
            file.read(16 * KIB)
        # Nothing reads any more, yet the mirror is asked for what follows.
        sent = 0
        while sent < 2.5 * MIB:
            sent += nginx.sent()
        assert file.tell() == 2 * MIB


def test_misuse_raises_with_its_cause(fs, tree):
    pytest.raises(ValueError, fsspec.filesystem("baostream").ls, tree.hash).match("mirror")
    pytest.raises(ValueError, fsspec.filesystem, "baostream", mirrors="ftp://a/").match("http")
    pytest.raises(ValueError, fs.open, "no-hash/a").match("hash")
    pytest.raises(IsADirectoryError, fs.open, f"{tree.hash}/train")
    pytest.raises(IsADirectoryError, fs.open, f"{tree.hash}/train/")
    pytest.raises(FileNotFoundError, fs.ls, f"{tree.hash}/test")
    pytest.raises(OSError, fs.open, f"{tree.hash}/new", "wb").match("Read-only")
    pytest.raises(OSError, fs.rm, f"{tree.hash}/empty").match("Read-only")
    pytest.raises(ValueError, fs.cat_ranges, [tree.hash], [0, 1], [1]).match("same length")


def test_pyarrow_reads_a_small_column_of_a_gibibyte_cheaply_and_verified(nginx):
    path, url = nginx.site / "table.parquet", nginx.url + "table.parquet"
    labels = write_parquet(path)
    hash = baostream.publish(path)
    assert path.stat().st_size > 1024 * MIB

    def read(name, **options):
        with fsspec.open(name, **options) as file:
            return pyarrow.parquet.read_table(file, columns=["label"])["label"]

    # Without its read-ahead, fsspec moves no byte more than pyarrow asks for.
    assert numpy.array_equal(read(url, cache_type="none"), labels)
    plain = nginx.sent()
    assert numpy.array_equal(read(f"baostream://{hash}", mirrors=[url]), labels)
    assert labels.nbytes < nginx.sent() <= 2 * plain

    column = pyarrow.parquet.read_metadata(path).row_group(9).column(128)
    flip(path, column.data_page_offset + 5000)
    assert not numpy.array_equal(read(url, cache_type="none"), labels)
    with pytest.raises(baostream.VerificationError):
        read(f"baostream://{hash}", mirrors=[url])
    path.unlink()
