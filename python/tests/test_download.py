import hashlib
import io
import os
from pathlib import Path

import pytest
import tqdm
from samples import MIB, flip, noise, read_tree, write_tree

import baostream


def test_a_file_goes_to_the_path_the_folder_or_its_own_name(blob):
    for given, written in [("copy", "copy"), ("new/", "new/blob.bin"), (None, "blob.bin")]:
        assert baostream.download(blob.url, given, hash=blob.hash) == Path(written)
        assert Path(written).read_bytes() == blob.data


def test_only_a_path_that_was_given_is_replaced(blob):
    Path("blob.bin").write_bytes(b"mine")
    with pytest.raises(FileExistsError, match="give a path"):
        baostream.download(blob.url, hash=blob.hash)
    assert Path("blob.bin").read_bytes() == b"mine"
    assert baostream.download(blob.url, "blob.bin", hash=blob.hash).read_bytes() == blob.data


def test_a_file_that_is_right_needs_no_mirror(blob):
    path = baostream.download(blob.url, hash=blob.hash)
    blob.path.unlink()
    assert baostream.download(blob.url, hash=blob.hash) == path


def test_a_download_that_is_stopped_resumes(blob, nginx):
    steps = []

    def stop_half_way(step):
        steps.append(step)
        if sum(steps) > MIB:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        baostream.download(blob.url, hash=blob.hash, progress=stop_half_way, limit_rate=2 * MIB)
    assert os.listdir() == ["blob.bin.baostream.part"]
    # What has come need not be right on the mirror any more.
    flip(blob.path, 100_000)
    assert baostream.download(blob.url, hash=blob.hash).read_bytes() == blob.data


def test_a_changed_byte_raises_and_writes_no_file(blob):
    flip(blob.path, 2 * MIB)
    with pytest.raises(baostream.VerificationError):
        baostream.download(blob.url, hash=blob.hash)
    assert not Path("blob.bin").exists()


def test_a_tqdm_bar_or_its_update_counts_to_the_size(blob, tree):
    with tqdm.tqdm(file=io.StringIO()) as bar:
        baostream.download(tree.url, "tree", progress=bar)
        assert bar.n == bar.total == sum(map(len, tree.files.values()))
    with tqdm.tqdm(file=io.StringIO()) as bar:
        baostream.download(blob.url, hash=blob.hash, progress=bar.update)
        assert bar.n == len(blob.data)


def test_a_pack_makes_an_update_small(put, nginx):
    old = Path("old.bin")
    old.write_bytes(noise(3 * MIB))
    new = put("new.bin", b"inserted" + old.read_bytes(), old=old)
    assert baostream.download(new.url, hash=new.hash, base=old).read_bytes() == new.data
    assert nginx.sent() < MIB / 2
    baostream.download(new.url, "raw.bin", hash=new.hash, base=old, packs=False)
    assert nginx.sent() > 3 * MIB


def test_a_host_without_proofs_serves_by_hash_or_checksum(blob):
    blob.path.with_name("blob.bin.obao").unlink()
    checksum = "sha256:" + hashlib.sha256(blob.data).hexdigest()
    assert baostream.download(blob.url, "a", hash=blob.hash).read_bytes() == blob.data
    assert baostream.download(blob.url, "b", checksum=checksum).read_bytes() == blob.data
    with pytest.raises(baostream.VerificationError):
        baostream.download(blob.url, "c", checksum="sha256:" + "0" * 64)


def test_a_list_of_checksums_gives_one_file_or_all(blob, nginx):
    digest = hashlib.sha256(blob.data).hexdigest()
    sums = blob.path.with_name("SHA256SUMS")
    sums.write_text(f"{digest}  blob.bin\n")
    base = blob.url.removesuffix("blob.bin")
    for number, place in enumerate([sums, base + "SHA256SUMS"]):
        assert baostream.download(blob.url, f"{number}.bin", sums=place).read_bytes() == blob.data
        folder = baostream.download_list(place, str(number), mirrors=base)
        assert read_tree(folder) == {"blob.bin": blob.data}
    with pytest.raises(ValueError, match="no line for"):
        baostream.download(base + "other", sums=sums)


def test_a_metalink_is_believed_from_the_disk_or_with_trust(blob):
    metalink = blob.path.with_name("blob.meta4")
    metalink.write_text(
        "<metalink xmlns='urn:ietf:params:xml:ns:metalink'><file name='named.bin'>"
        f"<hash type='sha-256'>{hashlib.sha256(blob.data).hexdigest()}</hash>"
        f"<url>{blob.url}</url></file></metalink>"
    )
    assert baostream.download(metalink) == Path("named.bin")
    url = blob.url.replace("blob.bin", "blob.meta4")
    with pytest.raises(ValueError, match="trust=True"):
        baostream.download(url)
    assert baostream.download(url, "copy", trust=True).read_bytes() == blob.data


def test_a_directory_comes_whole_or_in_part(tree, nginx):
    assert read_tree(baostream.download(nginx.url, "all", hash=tree.hash)) == tree.files
    some = baostream.download(tree.url, "some", include="*.bin", exclude=["0.*"])
    assert list(read_tree(some)) == ["train/1.bin"]
    assert baostream.download(tree.url + "train/") == Path("train")
    assert sorted(read_tree(Path("train"))) == ["0.bin", "1.bin", "notes/é #1?.txt"]
    assert baostream.download(tree.url + "README.md").read_bytes() == tree.files["README.md"]


def test_a_folder_is_repaired_and_loses_strays_only_if_asked(tree, nginx):
    copy = write_tree(Path("copy"), {**tree.files, "stray": b"mine"})
    flip(copy / "train/0.bin", MIB)
    assert read_tree(baostream.download(tree.url, copy)) == {**tree.files, "stray": b"mine"}
    assert nginx.sent() < MIB / 2
    assert read_tree(baostream.download(tree.url, copy, delete=True)) == tree.files


def test_a_changed_member_is_named_and_the_others_come(tree):
    flip(tree.stored("train/1.bin"), 5)
    with pytest.raises(baostream.VerificationError, match=r"train/1\.bin"):
        baostream.download(tree.url, "copy")
    assert read_tree(Path("copy")).keys() == tree.files.keys() - {"train/1.bin"}


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"hash": None}, ValueError, "without a hash"),
        ({"checksum": "md5:00"}, ValueError, "sha256"),
        ({"max_size": 10}, ValueError, "max_size"),
        ({"max_size": -1}, ValueError, "negative"),
        ({"path": ""}, ValueError, "empty"),
        ({"path": "s3://bucket/key"}, ValueError, "local path"),
        ({"path": "no/such/folder"}, FileNotFoundError, "no/such/folder"),
        ({"include": "["}, ValueError, "class"),
        ({"include": "*.bin"}, NotADirectoryError, "directory"),
        ({"progress": True}, TypeError, "progress"),
    ],
)
def test_a_wrong_argument_raises_with_its_cause(blob, arguments, error, cause):
    with pytest.raises(error, match=cause):
        baostream.download(blob.url, **{"hash": blob.hash, **arguments})
    assert os.listdir() == []


def test_a_private_bucket_is_a_mirror(bucket):
    data = noise(3 * MIB)
    hash = baostream.Store(f"{bucket}/store").put(data)
    assert baostream.open(f"{bucket}/store/", hash=hash).read() == data
    checksum = f"sha256:{hashlib.sha256(data).hexdigest()}"
    baostream.download(f"{bucket}/store/blobs/{hash}", "copy", checksum=checksum)
    assert Path("copy").read_bytes() == data


def test_connections_limits_the_requests_at_once(nginx, put):
    blob = put("blob.bin", noise(MIB))
    baostream.download(f"{nginx.url}single/blob.bin", hash=blob.hash, connections=1, packs=False)
    assert Path("blob.bin").read_bytes() == blob.data
    assert "limiting connections" not in (nginx.site.parent / "error.log").read_text()
