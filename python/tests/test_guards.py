"""Nothing is leaked or lost by accident, and each refusal names the keyword that goes on."""

import os
import subprocess
import traceback
from pathlib import Path

import fsspec
import pytest
from samples import MIB, flip, noise, read_tree, write_tree

import baostream

FAR = "http://files.invalid/"


@pytest.fixture
def app():
    return write_tree(Path("app"), {"index.html": b"hello"})


def make_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(path).read_text()


@pytest.mark.parametrize(
    ("url", "secret"),
    [
        (FAR, {"token": "s3cret"}),
        (FAR, {"headers": {"Cookie": "id=s3cret"}}),
        (FAR.replace("//", "//me:s3cret@"), {}),
    ],
)
def test_credentials_cross_a_network_in_the_clear_only_if_allowed(host, app, url, secret):
    root = baostream.publish(app, host.site)
    options = {"proxy": host.url, **secret}
    for call in [
        lambda: baostream.open(url, hash=root, **options),
        lambda: baostream.download(url, "copy", hash=root, **options),
        lambda: baostream.gateway(url, hash=root, **options).__enter__(),
        lambda: fsspec.filesystem("baostream", mirrors=url, **options),
    ]:
        refusal = pytest.raises(ValueError, call)
        assert refusal.match("allow_http=True") and "s3cret" not in str(refusal.value)
    assert host.authorizations == []
    baostream.download(url, "copy", hash=root, allow_http=True, **options)
    assert read_tree(Path("copy")) == read_tree(app)


def test_secrets_are_published_only_if_allowed(app):
    (app / ".env").write_text("KEY=1")
    refusal = pytest.raises(ValueError, baostream.publish, app, "site")
    assert refusal.match(r'exclude=\[".env"\]') and refusal.match("allow_secrets=True")
    assert not Path("site/blobs").exists()
    assert baostream.publish(app, "site", exclude=".env") == baostream.hash(app, exclude=".env")
    assert baostream.publish(app, "site", allow_secrets=True) == baostream.hash(app)


def test_the_signing_key_and_an_open_store_are_never_published(app):
    text = make_key("app/release")
    for identity in ["app/release", text]:
        with pytest.raises(ValueError, match=r'never shared.*exclude=\["/release"\]'):
            baostream.publish(app, "site", feed="f", identity=identity, allow_secrets=True)
    store = baostream.Store("app/kept")
    store.put(b"private")
    with pytest.raises(ValueError, match=r"never shared.*exclude=.*kept"):
        baostream.publish(app, "site", allow_secrets=True)
    assert not Path("site/blobs").exists()


def test_a_keys_text_signs_and_is_in_no_message(app):
    text = make_key("key")
    baostream.publish(app, "site", feed="f", identity=text)
    assert Path("site/feeds/f").exists()
    body = text.splitlines()[2]
    for spoilt in [text[:-60], text.replace("\n", " "), "".join(text.splitlines()[1:-1])]:
        try:
            baostream.publish(app, "site", feed="f", identity=spoilt)
        except ValueError as error:
            assert body not in "".join(traceback.format_exception(error)) + repr(error)


def test_an_empty_release_is_signed_only_if_allowed():
    make_key("key")
    os.mkdir("empty")
    with pytest.raises(ValueError, match="allow_empty=True"):
        baostream.publish("empty", "site", feed="f", identity="key")
    assert not Path("site/feeds/f").exists()
    baostream.publish("empty", "site", feed="f", identity="key", allow_empty=True)


def test_a_link_that_leads_out_needs_a_choice(app):
    bare = baostream.hash(app)
    Path("model").write_bytes(b"weights")
    (app / "model").symlink_to("../model")
    whole = baostream.hash(write_tree(Path("whole"), {"index.html": b"hello", "model": b"weights"}))
    store = baostream.Store("store")
    for call in [
        baostream.hash,
        store.add,
        lambda path, **how: baostream.publish(path, "s", **how),
    ]:
        pytest.raises(ValueError, call, app).match("dereference=True.*archive=True")
        assert call(app, dereference=True) == whole
        assert call(app, files_only=True) == bare
        assert call(app, archive=True) not in (whole, bare)
        pytest.raises(ValueError, call, app, archive=True, files_only=True).match("only one")


def test_rot_does_not_replace_a_good_outboard_unless_accepted():
    path, outboard = Path("file"), Path("file.obao")
    path.write_bytes(noise(MIB))
    baostream.publish(path)
    good = outboard.read_bytes()
    flip(path, 100_000)
    # Rot leaves a file older than its outboard.
    later = path.stat().st_ctime + 60
    os.utime(outboard, (later, later))
    pytest.raises(baostream.VerificationError, baostream.publish, path).match("accept_changes=True")
    assert outboard.read_bytes() == good
    assert baostream.publish(path, accept_changes=True) == baostream.hash(path)


def test_a_folder_of_other_files_is_emptied_only_if_allowed(tree):
    own = {f"{number}.txt": b"mine" for number in range(30)}
    home = write_tree(Path("home"), own)
    with pytest.raises(ValueError, match="allow_mass_delete=True"):
        baostream.download(tree.url, home, delete=True)
    assert read_tree(home) == own
    baostream.download(tree.url, home, delete=True, allow_mass_delete=True)
    assert read_tree(home) == tree.files


def test_a_download_keeps_the_files_that_it_was_handed(app, nginx):
    make_key("key")
    baostream.publish(app, nginx.site, feed="f", identity="key")
    copy = write_tree(Path("copy"), {"key.pub": Path("key.pub").read_bytes(), "old": b""})
    url = nginx.url + "feeds/f"
    baostream.download(url, copy, signer="copy/key.pub", delete=True)
    assert sorted(read_tree(copy)) == ["index.html", "key.pub"]
    with pytest.raises(ValueError, match="depends on"):
        baostream.download(url + "/index.html", "copy/key.pub", signer="copy/key.pub")
    assert (copy / "key.pub").read_bytes() == Path("key.pub").read_bytes()


def test_a_directory_without_a_proof_is_not_saved_as_a_file(nginx):
    files = {f"{number:0100}": b"" for number in range(200)}
    root = baostream.publish(write_tree(Path("many"), files), nginx.site)
    (nginx.site / "blobs" / f"{root}.obao").unlink()
    pytest.raises(FileNotFoundError, baostream.download, nginx.url, "copy", hash=root)
    assert not Path("copy").is_file()


@pytest.mark.parametrize("read", ['baostream.hash(".")', 'shutil.copytree("store", "../backup")'])
def test_reading_an_open_stores_files_loses_no_write(script, command, read):
    code = f"""
        import os, shutil, signal, subprocess
        store = baostream.Store("store")
        store.put(b"before")
        {read}
        subprocess.check_output([args[0], "store", "ls", "--store", "store"])
        store.set_name("after", store.put(b"after"))
        print("written")
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert script(code, command).communicate()[0] == "written\n"
    store = baostream.Store("store")
    assert store.get(store.resolve("after")) == b"after"
