import shutil
import socket
import subprocess

import pytest

from tests.llm.server import server  # noqa: F401

PASSWORD = "hunter2-secret"


@pytest.fixture(scope="package")
def redis_url(tmp_path_factory):
    pytest.importorskip("redis", reason="needs the redis extra")
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", PASSWORD]
    with subprocess.Popen(command, cwd=tmp_path_factory.mktemp("redis"), stdout=subprocess.PIPE) as process:
        try:
            assert any(b"ready to accept" in line.lower() for line in process.stdout)
            yield f"redis://:{PASSWORD}@127.0.0.1:{port}/0"
        finally:
            process.kill()


@pytest.fixture
def redis_client(redis_url):
    import redis

    with redis.Redis.from_url(redis_url) as client:
        client.flushdb()
        yield client


@pytest.fixture(params=["sqlite", "redis"])
def place(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "new folder" / "记忆?#%41.db")
    request.getfixturevalue("redis_client")
    return request.getfixturevalue("redis_url")


@pytest.fixture
def stored_bytes(request, place, tmp_path):
    """Everything in the store, read without ctx."""
    if "://" not in place:
        return lambda: b"".join(path.read_bytes() for path in sorted(tmp_path.glob("new folder/*")))
    client = request.getfixturevalue("redis_client")
    return lambda: b"".join(key + client.get(key) for key in sorted(client.keys()))
