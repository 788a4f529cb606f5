import concurrent.futures
import gzip
import io
import random
import tarfile
import zipfile

import numpy
import pytest
from hosts import free_port, running
from samples import KIB, MIB, flip, noise

import baostream


@pytest.mark.parametrize("size", [0, 1, 16 * KIB, 16 * KIB + 1, 2 * MIB + 7])
def test_it_behaves_as_a_local_file_does(put, size):
    blob, chance = put("blob.bin", noise(size)), random.Random(size)
    with baostream.open(blob.url, hash=blob.hash) as ours, open(blob.path, "rb") as local:
        assert (ours.size, ours.hash) == (size, blob.hash)
        for _ in range(300):
            count = chance.choice([0, 1, 100, 20_000, 300_000])
            match chance.randrange(7):
                case 0:
                    offset = chance.randrange(size + 10)
                    assert ours.seek(offset) == local.seek(offset)
                case 1:
                    assert ours.seek(count, io.SEEK_CUR) == local.seek(count, io.SEEK_CUR)
                case 2:
                    back = -min(count, size)
                    assert ours.seek(back, io.SEEK_END) == local.seek(back, io.SEEK_END)
                case 3:
                    assert ours.read(count) == local.read(count)
                case 4:
                    first, second = bytearray(count), bytearray(count)
                    assert (ours.readinto(first), first) == (local.readinto(second), second)
                case 5:
                    assert ours.readline(count) == local.readline(count)
                case 6:
                    ahead, data = ours.peek(), ours.read1(1)
                    assert ahead[:1] == data == local.read(1)
            assert ours.tell() == local.tell()
        ours.seek(0)
        assert ours.read() == blob.data


def test_zipfile_reads_one_member_and_little_else(put, nginx):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for index in range(40):
            writer.writestr(f"{index}.bin", noise(100_000, index))
    blob = put("a.zip", archive.getvalue())
    with baostream.open(blob.url, hash=blob.hash) as file, zipfile.ZipFile(file) as reader:
        assert reader.read("17.bin") == noise(100_000, 17)
    assert nginx.sent() < 300_000


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_tarfile_accepts_it(put, tree, mode):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode=mode) as writer:
        writer.add(tree.folder, "tree")
    blob = put("a.tar", archive.getvalue())
    with baostream.open(blob.url, hash=blob.hash) as file, tarfile.open(fileobj=file) as reader:
        assert reader.extractfile("tree/train/1.bin").read() == tree.files["train/1.bin"]


def test_numpy_accepts_it(put):
    array, saved = numpy.arange(600_000.0).reshape(-1, 3), io.BytesIO()
    numpy.save(saved, array)
    blob = put("a.npy", saved.getvalue())
    with baostream.open(blob.url, hash=blob.hash) as file:
        assert (numpy.load(file) == array).all()
        copy = numpy.empty_like(array)
        file.seek(-array.nbytes, io.SEEK_END)
        assert file.readinto(copy) == array.nbytes
        assert (copy == array).all()


def test_text_comes_through_the_usual_wrappers(put):
    lines = [f"línea {index}\n" for index in range(20_000)]
    plain = put("a.txt", "".join(lines).encode())
    packed = put("a.gz", gzip.compress(plain.data))
    with io.TextIOWrapper(baostream.open(plain.url, hash=plain.hash), "utf-8") as text:
        assert list(text) == lines
    with gzip.open(baostream.open(packed.url, hash=packed.hash), "rt", encoding="utf-8") as text:
        assert list(text) == lines


def test_a_url_can_carry_the_hash_and_name_a_member(blob, tree):
    assert baostream.open(f"{blob.url}#blake3={blob.hash}").read(9) == blob.data[:9]
    assert baostream.open(tree.url + "train/1.bin").read() == tree.files["train/1.bin"]
    with pytest.raises(FileNotFoundError, match="no file"):
        baostream.open(tree.url + "train/2.bin")


def test_it_reads_from_our_server(blob, command):
    port = free_port()
    with running([command, "serve", blob.path, "--listen", f"127.0.0.1:{port}"], port):
        file = baostream.open(f"http://127.0.0.1:{port}/", hash=blob.hash)
        file.seek(MIB)
        assert file.read() == blob.data[MIB:]


def test_a_changed_byte_raises_and_leaves_the_position(blob):
    flip(blob.path, MIB + 5)
    with baostream.open(blob.url, hash=blob.hash) as file:
        assert file.read(MIB) == blob.data[:MIB]
        with pytest.raises(baostream.VerificationError, match=f"wrong data at offset {MIB}"):
            file.read(10)
        assert file.tell() == MIB
    with baostream.open(blob.url, hash=blob.hash) as file:
        file.seek(2 * MIB)
        assert file.read() == blob.data[2 * MIB :]


def test_scattered_reads_soon_take_one_request_each(nginx):
    with open(nginx.site / "sparse", "wb") as sparse:
        sparse.truncate(512 * MIB)
    chance, hash = random.Random(0), baostream.publish(sparse.name)
    with baostream.open(nginx.url + "sparse", hash=hash) as file:
        for _ in range(2):
            nginx.responses()
            for _ in range(200):
                file.seek(chance.randrange(file.size))
                assert file.read(1) == b"\0"
    assert len(nginx.responses()) <= 205


def test_another_mirror_makes_up_for_a_liar_who_is_named(blob, put, caplog):
    liar = put("liar.bin", blob.data)
    liar.path.write_bytes(noise(len(blob.data), 9))
    assert baostream.open(liar.url, hash=blob.hash, mirrors=[blob.url]).read() == blob.data
    assert f"{liar.url} sent wrong data" in caplog.text


def test_threads_that_share_a_file_get_each_byte_once(blob):
    file = baostream.open(blob.url, hash=blob.hash)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(file.read, [100_000] * 32))
    assert sorted(parts) == sorted(blob.data[i * 100_000 :][:100_000] for i in range(32))


def test_failures_of_mirrors_are_pythons_errors(blob, nginx, silent):
    def error_of(url, hash=blob.hash):
        with pytest.raises(Exception) as caught:
            baostream.open(url, hash=hash, timeout=0.2 if url == silent else 30, retries=0)
        return caught.type

    assert error_of(blob.url, hash="ab" * 32) is baostream.VerificationError
    assert error_of(nginx.url + "missing.bin") is FileNotFoundError
    assert error_of(silent) is TimeoutError
    assert error_of(f"http://127.0.0.1:{free_port()}/blob.bin") is ConnectionError
    assert error_of(nginx.url + "private/blob.bin") is PermissionError


def test_a_file_without_its_proof_says_what_is_missing(blob):
    blob.path.with_name("blob.bin.obao").unlink()
    with pytest.raises(FileNotFoundError, match="obao"):
        baostream.open(blob.url, hash=blob.hash)


def test_a_token_or_a_header_opens_a_private_mirror(blob, nginx):
    url, token = nginx.url + "private/blob.bin", "open-sesame-0123456789"
    for options in [{"token": token + "\n"}, {"headers": {"Authorization": f"Bearer {token}"}}]:
        assert baostream.open(url, hash=blob.hash, **options).read(5) == blob.data[:5]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"url": "example.org/a"}, ValueError, "starts with http"),
        ({"url": "http://[::"}, ValueError, "malformed"),
        ({"url": b"http://127.0.0.1/"}, TypeError, "url must be a string"),
        ({"hash": None}, ValueError, "without a hash"),
        ({"hash": "abc"}, ValueError, "64"),
        ({"hash": 5}, TypeError, "hash"),
        ({"mirrors": [f"http://127.0.0.1/blobs/{'0' * 64}"]}, ValueError, "two hashes"),
        ({"mirrors": [None]}, TypeError, "mirrors takes strings"),
        ({"timeout": 0}, ValueError, "timeout"),
        ({"timeout": float("nan")}, ValueError, "timeout"),
        ({"timeout": "3"}, TypeError, "timeout"),
        ({"retries": -1}, ValueError, "retries"),
        ({"connections": 0}, ValueError, "connections"),
        ({"limit_rate": 0}, ValueError, "limit_rate"),
        ({"headers": {"a": "b\r\nc: d"}}, ValueError, "header"),
        ({"headers": ["a: b"]}, TypeError, "headers"),
        ({"proxy": "://"}, ValueError, "proxy"),
        ({"cacert": "missing.pem"}, FileNotFoundError, "missing.pem"),
        ({"cacert": __file__}, ValueError, "PEM"),
        ({"mirror": "http://127.0.0.1/"}, TypeError, "unknown argument 'mirror'"),
    ],
)
def test_a_wrong_argument_raises_with_its_cause(silent, arguments, error, cause):
    with pytest.raises(error, match=cause):
        baostream.open(**{"url": silent, "hash": "ab" * 32, **arguments})


def test_misuse_raises_what_a_local_file_would(blob):
    file = baostream.open(blob.url, hash=blob.hash, timeout=float("inf"))
    pytest.raises(ValueError, file.seek, -1)
    pytest.raises(OSError, file.seek, -1, io.SEEK_CUR)
    pytest.raises(ValueError, file.seek, 0, 7)
    pytest.raises(TypeError, file.read, 1.5)
    pytest.raises(TypeError, file.readinto, b"fixed")
    pytest.raises(io.UnsupportedOperation, file.write, b"")
    pytest.raises(io.UnsupportedOperation, file.fileno)
    assert file.read(2**100) == blob.data
    assert (file.seek(2**63 - 1), file.read()) == (2**63 - 1, b"")
    file.close()
    pytest.raises(ValueError, file.read)
