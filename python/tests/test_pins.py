"""Reading through pins."""

import os
import pickle
import urllib.request
from pathlib import Path

import numpy
import pandas
import pyarrow.parquet
import pytest
from samples import MIB, noise, write_tree

import baostream
from baostream import UnavailableError, VerificationError

FILES = {"a #1+é.bin": noise(MIB + 5), "docs/b.txt": b"small"}


@pytest.fixture
def pinned(nginx):
    """`data.pin` in the working folder, without the folder that lies beside it on nginx."""
    hash = baostream.publish(write_tree(nginx.site / "data", FILES))
    Path("data.pin").write_bytes((nginx.site / "data.pin").read_bytes())
    return hash


def test_every_reader_takes_a_pin_on_the_disk_or_at_a_url(nginx, pinned):
    ways = [
        ("data.pin", {"mirrors": nginx.url + "data/"}),
        (nginx.url + "data.pin", {"hash": pinned}),
    ]
    for pin, options in ways:
        assert baostream.open(f"{pin}/docs/b.txt", **options).read() == b"small"
        assert baostream.hash(baostream.download(pin, "copy", **options)) == pinned
        with baostream.gateway(pin, **options) as url:
            assert urllib.request.urlopen(url + "docs/b.txt").read() == b"small"
    pytest.raises(ValueError, baostream.open, nginx.url + "data.pin/docs/b.txt").match("hash=")
    pytest.raises(UnavailableError, baostream.download, Path("data.pin"), "x").match("mirror")
    assert baostream.hash(baostream.download(nginx.url + "data.pin", trust=True)) == pinned


def test_a_changed_file_or_pin_raises(nginx, pinned):
    file = baostream.open("data.pin/a #1+é.bin", mirrors=nginx.url + "data/")
    pickled = pickle.dumps(file)
    pin = Path("data.pin").absolute()
    os.chdir("..")
    assert pickle.loads(pickled).read() == FILES["a #1+é.bin"]

    (nginx.site / "data/a #1+é.bin").write_bytes(bytes(MIB + 5))
    pytest.raises(VerificationError, file.read)
    baostream.publish(nginx.site / "data", accept_changes=True)
    pin.write_bytes((nginx.site / "data.pin").read_bytes())
    pytest.raises(VerificationError, pickle.loads(pickled).read).match("replaced")


def test_pandas_moves_one_column_and_two_groups_for_each_of_its_chunks(nginx):
    (nginx.site / "table").mkdir()
    path = nginx.site / "table/part-0.parquet"
    values = numpy.random.default_rng(0).integers(2**62, size=(400_000, 8))
    table = pandas.DataFrame(values, columns=list("abcdefgh"))
    table.to_parquet(path, row_group_size=100_000, compression=None, use_dictionary=False)
    root = baostream.publish(nginx.site / "table")
    Path("table.pin").write_bytes((nginx.site / "table.pin").read_bytes())
    meta = pyarrow.parquet.read_metadata(path)
    chunks = [meta.row_group(index).column(2) for index in range(meta.num_row_groups)]
    footer = 2**16 + 2**14
    most = sum(chunk.total_compressed_size + 2 * 2**14 for chunk in chunks) + 2 * footer

    nginx.sent()
    options = {"mirrors": nginx.url + "table/"}
    read = pandas.read_parquet("baostream://table.pin", columns=["c"], storage_options=options)
    assert (read.c == table.c).all()
    assert nginx.sent() <= most

    options = {"mirrors": nginx.url + "table.pin"}
    read = pandas.read_parquet(f"baostream://{root}/part-0.parquet", storage_options=options)
    assert read.equals(table)
