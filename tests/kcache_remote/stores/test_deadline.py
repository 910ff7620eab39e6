import runpy
import socket

from kcache_remote._stores import deadline


def test_the_socket_option_needs_no_name_from_python(monkeypatch):
    monkeypatch.delattr(socket, "TCP_NOTSENT_LOWAT", raising=False)
    names = runpy.run_path(deadline.__file__, run_name="kcache_remote._stores.again")
    assert names["SHORT_SEND_QUEUE"] == deadline.SHORT_SEND_QUEUE
    level, option, size = deadline.SHORT_SEND_QUEUE
    with socket.socket() as connection:
        connection.setsockopt(level, option, size)
        assert connection.getsockopt(level, option) == size
