"""Redis as it is deployed: behind sentinels, as a cluster, and with TLS."""

import ipaddress
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .servers import Redis, free_port, wait_until

_AT_ONCE = ("--repl-diskless-sync-delay", 0)


@dataclass
class Replicated:
    url: str
    masters: list[Redis]
    replica: Redis
    """Of the first master."""
    sentinel: Redis | None = None

    def kill_master(self):
        """Once the replica has all that it had."""
        offset = self.masters[0].client.info("replication")["master_repl_offset"]
        wait_until(lambda: self.replica.client.info("replication")["slave_repl_offset"] >= offset)
        self.masters[0].kill()

    def fail_over(self):
        """By order, since waiting for the servers to notice takes many seconds."""
        if self.sentinel:
            ask = self.sentinel.client
            wait_until(lambda: ask.execute_command("SENTINEL", "FAILOVER", "cache"))
            wait_until(lambda: ask.sentinel_master("cache")["port"] == self.replica.port)
        else:
            self.replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        wait_until(lambda: self.replica.client.info("replication")["role"] == "master")


@contextmanager
def running_sentinel(folder, *options):
    """The first sentinel in its URL is down."""
    with (
        Redis(folder / "master", *_AT_ONCE, *options) as master,
        Redis(folder / "replica", "--replicaof", "127.0.0.1", master.port, *options) as replica,
    ):
        _await_sync(replica)
        file = folder / "sentinel.conf"
        file.write_text(f"sentinel monitor cache 127.0.0.1 {master.port} 1\n")
        with Redis(folder / "sentinel", "--sentinel", file=file) as sentinel:
            wait_until(lambda: sentinel.client.sentinel_slaves("cache")[0]["master-port"])
            hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"
            yield Replicated(f"redis+sentinel://{hosts}/cache", [master], replica, sentinel)


@contextmanager
def running_cluster(folder, options=lambda: ()):
    """Two shards, so that half of the keys are redirected. Its URL names the second."""
    with ExitStack() as stack:
        nodes, buses = [], [free_port() for _ in range(3)]
        for bus in buses:
            cluster = ("--cluster-enabled", "yes", "--cluster-port", bus)
            node = Redis(folder / f"node-{bus}", *cluster, *_AT_ONCE, *options())
            nodes.append(stack.enter_context(node))
        first, second, replica = (node.client.execute_command for node in nodes)
        first("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
        second("CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
        for ask, other in ((first, 1), (first, 2), (second, 2)):
            ask("CLUSTER", "MEET", "127.0.0.1", nodes[other].port, buses[other])
        wait_until(lambda: replica("CLUSTER", "REPLICATE", first("CLUSTER", "MYID")))
        for node in nodes:
            wait_until(lambda n=node: n.client.cluster("INFO")["cluster_state"] == "ok")
        _await_sync(nodes[2])
        first("FLUSHALL")  # clients are told of a replica only once it has been sent a command
        wait_until(lambda: f" {nodes[2].port}," in str(second("CLUSTER", "SLOTS")))
        yield Replicated(nodes[1].url, nodes[:2], nodes[2])


def _await_sync(replica):
    wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")


def tls_options(folder):
    """For a server whose certificate, made here for 127.0.0.1, is `folder`/tls.crt."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=kcache test")
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    day, pem = timedelta(days=1), serialization.Encoding.PEM
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    (folder / "tls.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "tls.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return (
        *("--tls-cert-file", folder / "tls.crt", "--tls-key-file", folder / "tls.key"),
        *("--tls-ca-cert-file", folder / "tls.crt", "--tls-auth-clients", "no"),
    )
