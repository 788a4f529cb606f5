import os
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from hosts import Host, Nginx, free_port, running
from samples import MIB, noise, write_tree

import baostream


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has a working folder and a memory of feeds of its own, and no proxy."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def nginx(tmp_path):
    host = Nginx(tmp_path)
    with host.running():
        yield host


@pytest.fixture
def host(tmp_path):
    with Host(tmp_path / "hosted").running() as host:
        yield host


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The URL of a private bucket, whose keys are in the environment."""
    port, key, secret = free_port(), "test-key", "test-secret"
    for name, value in {
        "MINIO_ROOT_USER": key,
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
    }.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "s3/bucket").mkdir(parents=True)
    with running(["minio", "server", "--address", f"127.0.0.1:{port}", tmp_path / "s3"], port):
        yield "s3://bucket"


@pytest.fixture
def put(nginx):
    """Publishes bytes as a file on nginx."""

    def put(name, data, **options):
        path = write_tree(nginx.site, {name: data}) / name
        hash = baostream.publish(path, **options)
        url, slow = nginx.url + name, f"{nginx.url}slow/{name}"
        return SimpleNamespace(data=data, path=path, hash=hash, url=url, slow=slow)

    return put


@pytest.fixture
def blob(put):
    return put("blob.bin", noise(3 * MIB + 123))


@pytest.fixture
def tree(nginx, tmp_path):
    """A folder, published as a directory on nginx."""
    files = {
        "README.md": b"# Samples\n",
        "empty": b"",
        "train/0.bin": noise(2 * MIB, 1),
        "train/1.bin": noise(70_000, 2),
        "train/notes/é #1?.txt": "café\n".encode(),
    }
    folder = write_tree(tmp_path / "tree", files)
    hash = baostream.publish(folder, nginx.site)
    return SimpleNamespace(
        files=files,
        folder=folder,
        hash=hash,
        url=f"{nginx.url}dirs/{hash}/",
        stored=lambda name: nginx.site / "blobs" / baostream.hash(files[name]),
    )


@pytest.fixture
def silent():
    """The URL of a host that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/blob.bin"


@pytest.fixture
def command():
    """The path of the `baostream` command."""
    target = os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target")
    path = shutil.which("baostream", path=Path(target) / "debug")
    assert path, "run `cargo build` first"
    return path


@pytest.fixture
def script():
    """Starts Python code in a process of its own, with its arguments in `args`."""
    started = []

    def script(code, *args):
        code = "import sys, baostream; args = sys.argv[1:]\n" + textwrap.dedent(code)
        command = [sys.executable, "-u", "-W", "ignore::DeprecationWarning", "-c", code, *args]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, **pipes))
        return started[-1]

    yield script
    for process in started:
        with process:
            process.kill()
