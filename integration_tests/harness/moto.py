"""moto, which stands in for the AWS services that have no server of their own."""

import functools
import os
import sys

import boto3

from .servers import Server, aws_environment, free_port


def aws_client(service, environment):
    """With the endpoint and credentials of these variables."""
    session = boto3.Session(
        environment["AWS_ACCESS_KEY_ID"],
        environment["AWS_SECRET_ACCESS_KEY"],
        environment.get("AWS_SESSION_TOKEN"),
        environment["AWS_DEFAULT_REGION"],
    )
    return session.client(service, endpoint_url=environment["AWS_ENDPOINT_URL"])


class Moto(Server):
    def __init__(self, folder):
        self.port = free_port()
        self.environment = aws_environment(self.port)
        address = ["--host", "127.0.0.1", "--port", str(self.port)]
        command = [sys.executable, "-m", "moto.server", *address]
        super().__init__(folder, command, os.environ | self.environment)
        self.client = functools.cache(lambda service: aws_client(service, self.environment))

    def _is_ready(self):
        return self.client("secretsmanager").list_secrets()
