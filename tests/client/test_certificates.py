"""An authority with no key usage, which Python 3.13 refuses, and the two remedies."""

import os
import re
import ssl
import subprocess
from contextlib import closing

import pytest

from tests.faults.servers import Node
from tests.mqtt.mosquitto import Mosquitto
from tests.support import ROOT
from workers import Client, UnavailableError
from workers.config import HOST
from workers.local.packages import install
from workers.local.server import VALKEY, free_port
from workers.mqtt.broker import Broker
from workers.mqtt.connection import BrokerConnection

_NEW_KEY = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
_ISSUE = f"""
openssl req -x509 {_NEW_KEY} -subj /CN=authority -keyout ca.key -out ca.pem
openssl req {_NEW_KEY} -subj /CN=server -keyout server.key -out server.csr
echo subjectAltName=IP:{HOST} > server.ext
openssl x509 -req -in server.csr -CA ca.pem -CAkey ca.key -extfile server.ext -out server.pem
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The certificates, with the one that the docs' commands make, and Python 3.13's checks."""
    manual = (ROOT / "docs/deploy.md").read_text().partition("## Certificates")[2]
    script = _ISSUE + re.search(r"(?s)```sh\n(.*?)```", manual)[1]
    path = {"PATH": f"{install(VALKEY)}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=path, check=True, capture_output=True)
    create = ssl.create_default_context

    def create_strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
    return tmp_path


def assert_both_remedies_work(connect, option):
    with pytest.raises(UnavailableError, match=f"key usage.*own certificate with {option}"):
        connect("ca.pem")
    connect("new-ca.pem")
    connect("server.pem")


def test_redis(folder):
    def connect(trusted):
        with Client(f"rediss://{HOST}:{port}?ssl_ca_certs={folder / trusted}") as client:
            assert client.backlog() == 0

    port = free_port()
    files = ("--tls-cert-file", folder / "server.pem", "--tls-key-file", folder / "server.key")
    with Node(folder, "--tls-port", port, "--tls-auth-clients", "no", *files):
        assert_both_remedies_work(connect, r"\?ssl_ca_certs")


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # paho drops a refused socket unclosed
def test_mqtt(folder):
    def connect(trusted):
        address = Broker.at(f"mqtts://{HOST}:{broker.port}", ca_file=folder / trusted)
        with closing(BrokerConnection(address, "test", keep_session=False)) as connection:
            connection.poll(0)
            assert connection.connections == 1

    files = f"certfile {folder}/server.pem\nkeyfile {folder}/server.key"
    with Mosquitto(folder, f"allow_anonymous true\n{files}") as broker:
        assert_both_remedies_work(connect, "--ca-file")
