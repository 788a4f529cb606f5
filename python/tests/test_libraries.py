"""zarr, xarray, pandas and DuckDB get the right values or an exception, and never other values."""

import fcntl
import gzip
import os
import pickle
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import duckdb
import fsspec
import numpy
import pandas
import pytest
import xarray
import zarr
from samples import MIB, flip, noise, write_tree

import baostream
from baostream import UnavailableError

VALUES = numpy.random.default_rng(0).random(40_000)
CHUNK = "x/c/1"
# A suffix of the chunk's hash, and the answer for that file.
WITHHELD = [("", 404), (".obao", 404), ("", 403), ("", 503)]


def file_system(url, **options):
    return fsspec.filesystem("baostream", mirrors=[url], skip_instance_cache=True, **options)


@pytest.fixture
def array(host):
    """A data set of four chunks on `host`, and a fifth of zeros, which zarr does not write."""
    values = numpy.concatenate([VALUES, numpy.zeros(10_000)])
    encoding = {"x": {"chunks": [10_000], "fill_value": 0.0}}
    xarray.Dataset({"x": ("n", values)}).to_zarr("set", encoding=encoding, consolidated=False)
    root = baostream.publish("set", host.site)
    options = {"mirrors": [host.url], "retries": 0, "skip_instance_cache": True}
    chunk = baostream.hash(f"set/{CHUNK}")
    return SimpleNamespace(
        values=values, root=root, url=f"baostream://{root}", options=options, chunk=chunk
    )


def readers(array):
    def chained(cache):
        options = {"baostream": array.options, cache: {"cache_storage": cache}}
        return lambda: zarr.open_array(f"{cache}::{array.url}/x", storage_options=options)[:]

    def with_xarray():
        return xarray.open_zarr(array.url, storage_options=array.options, consolidated=False).x.data

    return [
        lambda: zarr.open_array(f"{array.url}/x", mode="r", storage_options=array.options)[:],
        with_xarray,
        chained("simplecache"),
        chained("filecache"),
    ]


@pytest.mark.parametrize(("suffix", "status"), WITHHELD)
def test_a_withheld_chunk_is_never_read_as_zeros(array, host, suffix, status):
    host.statuses[array.chunk + suffix] = status
    # The two caches download whole files, which needs no outboard.
    for read in readers(array)[: 2 if suffix else 4]:
        pytest.raises(UnavailableError, read)
    host.statuses.clear()
    for read in readers(array):
        assert numpy.array_equal(read(), array.values)


def test_a_download_into_a_cache_waits_for_another_of_the_same_file(array, host, tmp_path):
    fs, path = file_system(host.url), f"{array.root}/{CHUNK}"
    with open(tmp_path / "cached.baostream.part", "w") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        threading.Timer(0.2, other.close).start()
        fs.get_file(path, str(tmp_path / "cached"))
    assert (tmp_path / "cached").read_bytes() == fs.cat(path)


@pytest.mark.parametrize(("suffix", "status"), WITHHELD)
def test_the_gateway_answers_502_for_a_withheld_chunk(array, host, suffix, status):
    host.statuses[array.chunk + suffix] = status
    with baostream.gateway(host.url, hash=array.root, retries=0) as url:
        pytest.raises(urllib.error.HTTPError, urllib.request.urlopen, url + CHUNK).match("502")
        with pytest.raises(aiohttp.ClientResponseError, match="502"):
            zarr.open_array(url + "x", mode="r")[:]


@pytest.mark.parametrize("status", [404, 403, 503])
@pytest.mark.parametrize("withheld", ["chunk", "root"])
def test_no_way_to_read_a_member_takes_it_for_missing(array, host, withheld, status):
    assert not issubclass(UnavailableError, OSError | LookupError)
    host.statuses[getattr(array, withheld)] = status
    # A worker has the file system from a pickle, and has yet to read the listing.
    fs = pickle.loads(pickle.dumps(file_system(host.url, retries=0)))
    path, url = f"{array.root}/{CHUNK}", f"{host.url}dirs/{array.root}/"
    mapper = fs.get_mapper(array.root)
    for read in [
        lambda: fs.open(path).read(),
        lambda: fs.cat(path),
        lambda: fs.cat([path], on_error="omit"),
        lambda: fs.cat(f"{array.root}/x", recursive=True, on_error="return"),
        lambda: fs.cat_ranges([path], 0, None, on_error="raise"),
        lambda: fs.get(path, "copy"),
        lambda: mapper.get(CHUNK),
        lambda: mapper.getitems([CHUNK], on_error="omit"),
        lambda: baostream.open(url + CHUNK, retries=0).read(),
        lambda: baostream.download(url + CHUNK, "copy", retries=0),
    ]:
        pytest.raises(UnavailableError, read)
    assert isinstance(fs.cat_ranges([path], 0, None)[0], UnavailableError)
    if withheld == "root":
        for call in [fs.exists, fs.isfile, fs.info, fs.ls]:
            pytest.raises(UnavailableError, call, path)
        pytest.raises(UnavailableError, fs.glob, f"{array.root}/*")
    else:
        pytest.raises(UnavailableError, baostream.download, url, "all", retries=0)
        assert fs.exists(path) and mapper.getitems(["x/c/4"], on_error="omit") == {}


def test_a_member_that_goes_while_it_is_open_is_not_missing(tree, nginx):
    with file_system(nginx.url).open(f"{tree.hash}/train/0.bin") as file:
        tree.stored("train/0.bin").unlink()
        file.seek(MIB)
        pytest.raises(UnavailableError, file.read, 1)


def test_a_member_that_a_store_lacks_is_not_missing(tree, nginx):
    store = baostream.Store("store")
    root = store.put((nginx.site / "blobs" / tree.hash).read_bytes())
    pytest.raises(UnavailableError, store.export, root, "copy")
    pytest.raises(FileNotFoundError, store.export, "ab" * 32, "copy")


def test_no_cache_keeps_what_a_failed_read_has_left(nginx):
    data = noise(MIB)
    packed = gzip.compress(data[: MIB // 2]) + gzip.compress(data[MIB // 2 :])
    root = baostream.publish(write_tree(Path("data"), {"a.gz": packed}), nginx.site)

    def read(cache, **options):
        fs = fsspec.filesystem(cache, fs=file_system(nginx.url), cache_storage=cache, **options)
        with fs.open(f"{root}/a.gz") as file:
            return file.read()

    stored = nginx.site / "blobs" / baostream.hash(packed)
    for cache in ["simplecache", "filecache"]:
        flip(stored, MIB * 3 // 4)
        pytest.raises(baostream.VerificationError, read, cache, compression="gzip")
        flip(stored, MIB * 3 // 4)
        assert read(cache, compression="gzip") == data
    pytest.raises(NotImplementedError, read, "blockcache").match("simplecache")


def test_duckdb_sums_rightly_with_many_threads(nginx):
    Path("table").mkdir()
    values = numpy.random.default_rng(0).integers(2**40, size=1_000_000)
    table = pandas.DataFrame({"x": values})
    table.to_parquet("table/a.parquet", row_group_size=10_000, compression=None, index=False)
    table.to_csv("table/a.csv", index=False)
    root = baostream.publish("table", nginx.site)
    for name in ["a.parquet"] * 10 + ["a.csv"]:
        with duckdb.connect(config={"threads": 8, "autoinstall_known_extensions": False}) as db:
            db.register_filesystem(file_system(nginx.url))
            assert db.sql(f"select sum(x) from 'baostream://{root}/{name}'").fetchall() == [
                (int(values.sum()),)
            ]


def test_a_read_starts_where_its_thread_sought_or_else_where_the_file_is(blob):
    file = file_system(blob.url).open(blob.hash)
    with file, ThreadPoolExecutor(1) as other:
        file.seek(100)
        other.submit(file.seek, 5000).result()
        assert file.tell() == 100 and file.read(10) == blob.data[100:110]
        assert other.submit(file.read, 10).result() == blob.data[5000:5010]
        file.seek(200)
        assert other.submit(file.read, 10).result() == blob.data[200:210]
        assert file.read(10) == blob.data[210:220]
        file.seek(300)
        assert pickle.loads(pickle.dumps(file)).read(10) == blob.data[300:310]


def publish_parts(site, links):
    for name, rows in [("table/a.parquet", [1, 2]), ("shared/b.parquet", [3])]:
        Path("data", name).parent.mkdir(parents=True)
        pandas.DataFrame({"x": rows}).to_parquet(Path("data", name))
    for name, target in links.items():
        os.symlink(target, Path("data", name))
    return baostream.publish("data", site, archive=True)


@pytest.mark.parametrize("target", ["../shared/b.parquet", "../shared"])
def test_pandas_reads_the_rows_of_a_linked_part(nginx, target):
    root = publish_parts(nginx.site, {"table/b.parquet": target, "latest": "table"})
    for folder in ["table", "latest"]:
        url = f"baostream://{root}/{folder}"
        table = pandas.read_parquet(url, storage_options={"mirrors": nginx.url})
        assert sorted(table.x) == [1, 2, 3]


@pytest.mark.parametrize("target", ["/data/b.parquet", "../../b.parquet", "gone", "b.parquet", "."])
def test_a_link_that_cannot_be_followed_drops_no_rows(nginx, target):
    root = publish_parts(nginx.site, {"table/b.parquet": target})
    fs = file_system(nginx.url)
    pytest.raises(UnavailableError, pandas.read_parquet, f"{root}/table", filesystem=fs)
    pytest.raises(UnavailableError, fs.glob, f"{root}/table/*.parquet").match("b.parquet")
    assert [entry["type"] for entry in fs.ls(f"{root}/table")] == ["file", "link"]


def test_every_reader_follows_a_link(nginx):
    root = publish_parts(nginx.site, {"b": "shared/b.parquet", "out": "../b"})
    url, expected = f"{nginx.url}dirs/{root}/", Path("data/b").read_bytes()
    assert baostream.open(url + "b").read() == expected
    assert baostream.download(url + "b").read_bytes() == expected
    with baostream.gateway(url + "b") as local:
        assert urllib.request.urlopen(local).read() == expected
    for call in [baostream.open, baostream.download]:
        pytest.raises(UnavailableError, call, url + "out")
