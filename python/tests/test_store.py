import concurrent.futures
import multiprocessing
import os
import pickle
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from samples import MIB, flip, noise, read_tree

import baostream


@pytest.fixture(params=["folder", "bucket"])
def store(request):
    if request.param == "folder":
        return baostream.Store("store")
    return baostream.Store(request.getfixturevalue("bucket") + "/blobs")


def test_it_keeps_blobs_folders_and_names(store, tree):
    data = noise(2 * MIB, 7)
    hash = store.put(memoryview(data))
    assert hash == baostream.hash(data) and hash in store and list(store) == [hash]
    assert store.get(hash) == data
    with store.open(hash) as file:
        file.seek(MIB)
        assert pickle.loads(pickle.dumps(file)).read(9) == file.read(9) == data[MIB:][:9]

    assert store.add(tree.folder) == tree.hash
    store.export(tree.hash, "copy")
    assert read_tree(Path("copy")) == tree.files

    store.set_name("latest", hash)
    assert store.resolve("latest") == store.names()["latest"] == hash
    assert not store.remove(hash)
    store.remove_name("latest")
    pytest.raises(FileNotFoundError, store.resolve, "latest")

    with multiprocessing.get_context("fork").Pool(4) as pool:
        hashes = pool.map(store.put, blobs := [noise(50_000, seed) for seed in range(8)])
    assert [store.get(hash) for hash in hashes] == blobs


def test_what_is_removed_is_gone():
    store = baostream.Store("store")
    named, plain = store.put(noise(MIB)), store.put(b"plain")
    store.set_name("name", named)
    assert store.remove(plain) and not store.remove(named)
    store.remove_name("name")
    assert store.gc() >= MIB
    assert list(store) == [] and plain not in store
    pytest.raises(FileNotFoundError, store.get, plain)


def test_the_command_shares_it(command):
    hash = baostream.Store("store").put(b"shared")
    assert subprocess.check_output([command, "store", "cat", "--store", "store", hash]) == b"shared"


def test_rot_raises():
    store = baostream.Store("store")
    hash = store.put(noise(2 * MIB))
    [stored] = (path for path in Path("store").rglob("*") if path.stat().st_size == 2 * MIB)
    stored.chmod(0o644)
    flip(stored, MIB)
    pytest.raises(baostream.VerificationError, store.get, hash)


def test_nothing_is_lost_when_a_busy_process_forks():
    store, fork = baostream.Store("store"), multiprocessing.get_context("fork")
    opened = store.open(store.put(b"before"))

    def work(seed):
        assert opened.read() == b"before"
        store.put(noise(100, seed))

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        puts = pool.map(store.put, [noise(100, seed) for seed in range(20, 200)])
        children = [fork.Process(target=work, args=[seed]) for seed in range(20)]
        for child in children:
            child.start()
        assert len(list(puts)) == 180
    for child in children:
        child.join()
        assert child.exitcode == 0
    assert all(store.get(baostream.hash(data := noise(100, n))) == data for n in range(200))


def test_a_wrong_argument_raises_with_its_cause():
    store = baostream.Store("store")
    pytest.raises(TypeError, store.put, "text")
    pytest.raises(ValueError, store.get, "abc").match("hash")
    pytest.raises(ValueError, store.set_name, "", store.put(b"")).match("cannot be a name")
    pytest.raises(FileNotFoundError, store.add, "missing")
    pytest.raises(FileExistsError, baostream.Store, os.curdir).match("other files")
    pytest.raises(ValueError, baostream.Store, "gs://bucket").match("s3://")


def test_age_removes_what_no_name_keeps(store, tree):
    old = store.put(b"old", name="latest")
    assert store.add(tree.folder, name="latest") == store.resolve("latest") == tree.hash
    assert store.remove_older_than(timedelta(hours=1)) == []
    pytest.raises(ValueError, store.remove_older_than, timedelta(hours=-1))
    assert store.remove_older_than(timedelta(0)) == [old]
    assert store.gc() == 0 and tree.hash in store


def test_a_writer_stores_only_when_its_block_ends_well(store):
    data = noise(9 * MIB, 3)
    with store.writer(name="model") as file:
        file.write(data[:5])
        child = multiprocessing.get_context("fork").Process(target=int)
        child.start()
        child.join()
        file.write(memoryview(data)[5:])
        assert file.tell() == len(data) and list(store) == []
    assert file.hash == store.resolve("model") == baostream.hash(data)

    with pytest.raises(ZeroDivisionError), store.writer(name="model") as file:
        file.write(b"half of it")
        raise ZeroDivisionError
    with pytest.raises(ValueError, match="nothing is stored"), store.writer() as file:
        file.close()
    with pytest.raises(ValueError, match="cannot be a name"):
        store.writer(name="")
    assert list(store) == [store.resolve("model")] == [baostream.hash(data)]


def test_an_evictable_store_keeps_within_its_quota():
    cache = baostream.Store("store", quota=MIB, evictable=True)
    kept = baostream.Store("store").put(noise(2 * MIB, 99))
    for seed in range(10):
        cache.put(noise(MIB // 4, seed), name=f"step {seed}")
    assert cache.get(cache.resolve("step 9")) == noise(MIB // 4, 9)
    assert kept in cache and len(list(cache)) <= 5
    with pytest.raises(FileNotFoundError):
        cache.resolve("step 0")
    with pytest.raises(ValueError, match="quota"):
        cache.put(noise(2 * MIB, 1))


def test_a_buckets_options_stand_for_the_environment(bucket, monkeypatch):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    store = baostream.Store(bucket + "/own", bucket_options={"AWS_ENDPOINT_URL": endpoint})
    assert store.get(store.put(b"hello")) == b"hello"
