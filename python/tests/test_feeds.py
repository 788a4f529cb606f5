import concurrent.futures
import pickle
import signal
import subprocess
import threading
import urllib.request
from pathlib import Path

import pytest
from samples import noise, read_tree

import baostream


def make_key(name, passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", name], check=True)


@pytest.fixture
def sign(nginx, monkeypatch):
    """Publishes a path as the feed `news`, with the key in `key`."""
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    make_key("key")
    defaults = {"out": nginx.site, "feed": "news", "identity": "key"}
    return lambda path, **options: baostream.publish(path, **defaults | options)


def test_a_feed_names_the_current_file_and_an_open_one_keeps_its_version(sign, nginx):
    url, path = nginx.url + "feeds/news", Path("notes.txt")
    path.write_text("first")
    assert sign(path, expires=3600) == baostream.hash(b"first")
    opened = baostream.open(url, signer="key.pub")
    path.write_text("second")
    sign(path)
    assert pickle.loads(pickle.dumps(opened)).read() == b"first"

    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", "key.pub"], text=True).split()[1]
    for signer in [Path("key.pub"), Path("key.pub").read_text(), fingerprint]:
        assert baostream.open(url, signer=signer).read() == b"second"
    written = baostream.download(f"{url}#signer={fingerprint}", "new/")
    assert (written, written.read_text()) == (Path("new/notes.txt"), "second")


def test_a_feed_names_a_folder_and_its_members(sign, nginx, tree):
    url = nginx.url + "feeds/news"
    sign(tree.folder)
    assert read_tree(baostream.download(url, "copy", signer="key.pub")) == tree.files
    assert baostream.open(url + "/README.md", signer="key.pub").read() == b"# Samples\n"
    with baostream.gateway(url, signer="key.pub") as local:
        assert urllib.request.urlopen(local + "README.md").read() == b"# Samples\n"


def test_another_key_or_an_older_feed_is_refused(sign, nginx, tree):
    url, stored = nginx.url + "feeds/news", nginx.site / "feeds/news"
    make_key("other")
    sign(tree.folder)
    older = stored.read_bytes()
    sign(tree.folder / "README.md")
    with pytest.raises(baostream.VerificationError, match="another key"):
        baostream.open(url, signer="other.pub")
    assert baostream.open(url, signer="key.pub").size == 10
    stored.write_bytes(older)
    with pytest.raises(baostream.VerificationError, match="older"):
        baostream.download(url, signer="key.pub", retries=0)


@pytest.mark.parametrize("source", ["live/log", "live"])
def test_a_follower_gets_each_state_until_the_final_one(sign, nginx, command, source):
    log, begun = Path("live/log"), threading.Event()
    log.parent.mkdir()
    log.write_bytes(noise(50_000))
    flags = ["--out", nginx.site, "--feed", "news", "--identity", "key", "--follow"]
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        subprocess.Popen([command, "publish", source, *flags]) as publisher,
    ):
        options = {"signer": "key.pub", "follow": True, "progress": lambda _: begun.set()}
        follower = pool.submit(baostream.download, nginx.url + "feeds/news", "copy", **options)
        follower.add_done_callback(lambda _: begun.set())
        begun.wait()
        with log.open("ab") as file:
            file.write(b"the end")
        publisher.send_signal(signal.SIGINT)
        copy = follower.result()
    assert (copy / "log" if source == "live" else copy).read_bytes() == log.read_bytes()


def test_a_key_may_have_a_passphrase(sign, nginx, tree):
    make_key("locked", "long enough")
    pytest.raises(ValueError, sign, tree.folder, identity="locked").match("passphrase=")
    assert sign(tree.folder, identity="locked", passphrase="long enough") == tree.hash
    assert baostream.open(nginx.url + "feeds/news", signer="locked.pub").hash == tree.hash


def test_a_wrong_argument_raises_with_its_cause(sign, nginx, tree):
    url = nginx.url + "feeds/news"
    pytest.raises(FileNotFoundError, baostream.open, url, signer="key.pub").match("feed")
    pytest.raises(FileNotFoundError, baostream.open, url, signer="missing.pub").match("missing")
    pytest.raises(ValueError, baostream.open, url, signer="key").match("private key")
    pytest.raises(ValueError, baostream.open, url).match("signer=")
    pytest.raises(ValueError, baostream.open, url, signer="key.pub", hash=tree.hash).match("both")
    pytest.raises(ValueError, baostream.open, nginx.url, signer="key.pub").match("/feeds/NAME")
    pytest.raises(ValueError, baostream.download, tree.url, follow=True).match("needs a feed")
    pytest.raises(ValueError, sign, tree.folder, identity=None).match("identity")
    pytest.raises(ValueError, sign, tree.folder, feed="../up").match("name")
    pytest.raises(ValueError, sign, tree.folder, expires=-1).match("expires")
    pytest.raises(ValueError, sign, tree.folder, identity=__file__).match("not an OpenSSH")


def test_a_certified_key_and_a_spare_root_are_believed_and_a_revoked_key_is_not(sign, nginx, tree):
    url, stored = nginx.url + "feeds/news", nginx.site / "feeds/news"
    make_key("spare")
    both = Path("key.pub").read_text() + Path("spare.pub").read_text()
    feeds = []
    for serial in ["1", "2"]:
        make_key(f"ci{serial}")
        certify = ["ssh-keygen", "-qs", "key", "-I", "ci", "-n", "baostream-feed", "-z", serial]
        subprocess.run([*certify, f"ci{serial}.pub"], check=True)
        sign(tree.folder, identity=f"ci{serial}")
        feeds.append(stored.read_bytes())
        copy = baostream.download(url, "copy", signer=both, atomic=True)
        assert read_tree(copy) == tree.files
    stored.write_bytes(feeds[0])
    with pytest.raises(baostream.VerificationError, match="revoked"):
        baostream.open(url, signer=both, retries=0)

    with pytest.raises(ValueError, match="new_signer=True"):
        sign(tree.folder / "README.md", identity="spare")
    sign(tree.folder / "README.md", identity="spare", new_signer=True)
    assert baostream.open(url, signer=both).read() == b"# Samples\n"
