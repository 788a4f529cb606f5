"""`mount`, and the cache that `store=` names."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import numpy
import pandas
import pytest
from samples import MIB, noise, write_tree

import baostream

FILES = {"large.bin": noise(3 * MIB), "lib/answer.py": b"VALUE = 42\n"}


@pytest.fixture
def url(nginx):
    folder = write_tree(Path("data"), FILES)
    pandas.DataFrame({"price": [1, 2, 3]}).to_parquet(folder / "sales.parquet")
    numpy.save(folder / "weights.npy", numpy.arange(500_000))
    return f"{nginx.url}#blake3={baostream.publish(folder, nginx.site)}"


def test_this_process_maps_queries_and_imports_what_it_has_mounted(url, monkeypatch):
    with baostream.mount(url, "mnt", record="trace") as folder:
        assert folder == Path("mnt").resolve()
        assert numpy.load(folder / "weights.npy", mmap_mode="r")[-1] == 499_999
        assert duckdb.sql("select sum(price) from 'mnt/sales.parquet'").fetchall() == [(6,)]
        monkeypatch.syspath_prepend(folder / "lib")
        assert __import__("answer").VALUE == 42
    assert os.listdir("mnt") == []
    assert "lib/answer.py" in Path("trace").read_text()
    baostream.publish("data", "traced", trace="trace")
    assert list(Path("traced/blobs").glob("*.pack"))


def test_tampering_is_eio_and_a_failure_to_mount_is_raised(url, nginx, capfd):
    (nginx.site / "blobs" / baostream.hash(FILES["large.bin"])).write_bytes(bytes(3 * MIB))
    with baostream.mount(url, "mnt") as folder, pytest.raises(OSError) as caught:
        (folder / "large.bin").read_bytes()
    assert caught.value.errno == errno.EIO
    assert "large.bin" in capfd.readouterr().err
    with pytest.raises(OSError, match="would hide"), baostream.mount(url, "data"):
        pass
    with pytest.raises(ValueError, match="hash"), baostream.mount(nginx.url, "mnt"):
        pass


def test_the_mount_goes_when_its_process_is_killed(url):
    code = f"import baostream, os\nwith baostream.mount({url!r}, 'mnt'): os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -9
    deadline = time.monotonic() + 60
    while str(Path("mnt").absolute()) in Path("/proc/self/mounts").read_text():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_what_one_process_has_read_another_reads_offline(put):
    file = put("file.bin", noise(2 * MIB))
    code = f"import baostream; baostream.open({file.url!r}, hash={file.hash!r}, store='c').read()"
    subprocess.run([sys.executable, "-c", code], check=True)
    options = {"hash": file.hash, "store": "c", "offline": True}
    assert baostream.open(file.url, **options).read() == file.data
    assert baostream.download(file.url, "copy", **options).read_bytes() == file.data
    other = put("other.bin", noise(MIB))
    with pytest.raises(OSError, match="offline"):
        baostream.open(other.url, hash=other.hash, store="c", offline=True)
    pytest.raises(ValueError, baostream.open, file.url, hash=file.hash, quota=1).match("store=")
