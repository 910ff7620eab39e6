"""moto, which stands in for the AWS services that have no server of their own."""

import os
import sys
from contextlib import contextmanager

import boto3

from .servers import ACCESS_KEY, SECRET_KEY, _running, aws_environment, free_port, wait_until


class Moto:
    def __init__(self, port):
        self.port = port
        self.environment = aws_environment(port)
        self.url = self.environment["AWS_ENDPOINT_URL"]
        self._session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1")

    def client(self, service):
        return self._session.client(service, endpoint_url=self.url)


@contextmanager
def running_moto(folder):
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with _running(command, folder, os.environ | aws_environment(port)):
        server = Moto(port)
        wait_until(server.client("secretsmanager").list_secrets)
        yield server
