"""S3 as it is deployed. MinIO never gives some of AWS's answers, so the proxy gives those."""

import pytest

from ..harness.proxy import Proxy
from ..harness.servers import ACCESS_KEY, SECRET_KEY, aws_environment


def error(status, code, message="On purpose."):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    head = f"HTTP/1.1 {status} Error\r\nConnection: close\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


@pytest.fixture
def proxy(minio):
    with Proxy(minio.port) as proxy:
        yield proxy


@pytest.fixture
def store(empty_store, proxy):
    return empty_store("s3") | aws_environment(proxy.port)


@pytest.fixture
def run(fleet, nursery, store):
    return lambda *actions: nursery.run(fleet.writer(store), "client.py", *actions)


CUT_BODY = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 500\r\n\r\nonly this"


@pytest.mark.parametrize(
    ("method", "answer"),
    [
        (b"PUT", error(409, "ConditionalRequestConflict")),
        (b"PUT", error(503, "SlowDown")),
        (b"GET", error(503, "SlowDown")),
        (b"GET", error(500, "InternalError")),
        (b"GET", CUT_BODY),
    ],
    ids=["409", "503 on a write", "503 on a read", "500", "cut body"],
)
def test_a_passing_fault_is_retried_without_a_word(run, proxy, method, answer):
    def twice(folder):
        left = [answer] * 2
        proxy.answer = lambda request: (
            request.startswith(method) and folder in request and left and left.pop()
        )
        return left

    unsent = twice(b"/records/")
    written = run("put:a")
    assert (written.stats.writes, written.warnings, unsent) == (1, [], [])
    twice(b"/blobs/")
    read = run("get:a")
    assert (read.report, read.stats.refusals, read.warnings) == (["a"], {}, [])


def test_lasting_throttling_gets_three_requests_and_then_rest(run, proxy):
    proxy.answer = lambda request: error(503, "SlowDown")
    result = run(*(f"get:{n}" for n in range(20)))
    assert (result.stats.errors, len(proxy.round_trips)) == ({"s3: busy": 1}, 3)


@pytest.mark.parametrize(
    ("message", "warnings"),
    [("User: arn:aws:iam::0:user/a is not authorized to perform: s3:ListBucket", 0), ("Denied", 1)],
    ids=["explained", "bare"],
)
def test_403_for_a_missing_key_is_a_miss(fleet, nursery, store, run, proxy, message, warnings):
    run("put:a")
    written = [trip.request.split()[1] for trip in proxy.round_trips if b"PUT" in trip.request[:3]]
    proxy.answer = lambda request: (
        request.split()[1] not in written and error(403, "AccessDenied", message)
    )
    read = nursery.run(fleet.reader(store), "client.py", "get:b", "get:a")
    assert (read.report, len(read.warnings)) == ([None, "a"], warnings)


def test_a_store_without_conditional_writes(run, proxy):
    proxy.answer = lambda request: b"If-None-Match" in request and error(501, "NotImplemented")
    written = run("put:a:small:small", "flush", "put:a:large:large")
    assert (written.stats.writes, written.warnings) == (2, [])
    run("put:a:rival:small")
    assert run("get:a:small", "get:a:large").report == ["small", "large"]


def test_credentials_that_expire_are_read_again(fleet, nursery, minio, store, run, proxy, tmp_path):
    def log_in(key, secret, token=""):
        lines = (
            f"aws_access_key_id={key}\naws_secret_access_key={secret}\naws_session_token={token}"
        )
        (tmp_path / "credentials").write_text(f"[default]\n{lines}")

    run("put:a", "put:b")
    key, *rest = minio.session("s3:*").values()
    log_in(key, *rest)
    from_file = {"AWS_ACCESS_KEY_ID": None, "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials"}
    program = nursery.start(
        fleet.reader(store | from_file), "client.py", "get:a", "meet:on", "get:b"
    )
    program.reach("on")
    proxy.answer = lambda request: key.encode() in request and error(400, "ExpiredToken")
    log_in(ACCESS_KEY, SECRET_KEY)
    program.release("on")
    read = program.finish()
    assert (read.report, read.warnings) == (["a", "b"], [])
