"""`dsfusion mqtt`: its messages, TLS and logins."""

import subprocess

import pytest

from tests.mqtt.mosquitto import MOSQUITTO, Mosquitto, device
from tests.support import cli, cli_process, drain, read_stream, send, wait_for
from workers.local.packages import install

PASSWORD = "s3cret w@rd"
TOPIC = ("--topic", "home/{entity}/{source}")


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A broker that wants TLS, a client certificate and a login, and lets that only use home/."""
    folder, tools = tmp_path_factory.mktemp("secure"), install(MOSQUITTO)
    pem, key, users, rights = (folder / name for name in ("cert", "key", "users", "rights"))
    make_certificate = (
        f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {key} -out {pem} "
        "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([tools / "openssl", *make_certificate.split()], check=True, capture_output=True)
    subprocess.run([tools / "mosquitto_passwd", "-c", "-b", users, "ann", PASSWORD], check=True)
    rights.write_text("user ann\ntopic home/#\n")
    settings = (
        f"cafile {pem}\ncertfile {pem}\nkeyfile {key}\nrequire_certificate true\n"
        f"password_file {users}\nacl_file {rights}"
    )
    with Mosquitto(folder, settings) as broker:
        broker.pem, broker.key = pem, key
        broker.url = f"mqtts://ann@127.0.0.1:{broker.port}"
        broker.flags = ("--ca-file", pem, "--cert-file", pem, "--key-file", key)
        yield broker


def run(*arguments, password=PASSWORD):
    env = {"DSFUSION_MQTT_PASSWORD": password}
    return cli_process("mqtt", *arguments, env=env, stderr=subprocess.PIPE, text=True)


def test_tls_and_a_login_work_and_sigterm_ends_it(secure, config_file, redis, keys):
    def log_in(paho):
        paho.tls_set(str(secure.pem), str(secure.pem), str(secure.key))
        paho.username_pw_set("ann", PASSWORD)

    with run("-c", config_file(), "--broker", secure.url, *secure.flags, *TOPIC) as process:
        said = process.stderr.readline() + process.stderr.readline()
        assert "subscribed" in said
        with device(secure, log_in) as sensor:
            sensor.send("home/gate/radar", *['{"mass": {"car": 0.5}}'] * 100)
        wait_for(lambda: len(read_stream(redis, keys.evidence)) == 100, 30)
        process.terminate()
        assert process.wait() == 0
        assert "s3cret" not in said + process.stderr.read()


@pytest.mark.parametrize(
    ("flags", "password", "message"),
    [
        (slice(None), "wrong-s3cret", "refused us (Not authorized)"),
        (slice(2, None), PASSWORD, "certificate that is not trusted"),
        (slice(2), PASSWORD, "--cert-file"),
    ],
)
def test_a_broker_that_refuses_gives_one_message(secure, config_file, flags, password, message):
    arguments = ("-c", config_file(), "--broker", secure.url, *secure.flags[flags], *TOPIC)
    with run(*arguments, password=password) as process:
        (said,) = process.stderr.readlines()
        assert process.wait() == 2
    assert message in said and "s3cret" not in said


def test_a_change_that_the_broker_refuses_is_not_dropped(secure, config_file, redis, keys):
    arguments = ("-c", config_file(), "--broker", secure.url, *secure.flags, "--client-id", "b")
    with run(*arguments, "--changes", "fused/{entity}") as process:
        assert "connected" in process.stderr.readline()
        before = redis.get(keys.named("mqtt:b-out:position"))
        send(redis, keys.namespace, {"entity": "gate", "source": "radar", "mass": {"car": 0.9}})
        drain(config_file())
        assert "let this user write there" in process.stderr.read()
        assert process.wait() == 2
    assert redis.get(keys.mqtt_position("b-out")) == before == b"changes:0-0.0"


def test_a_broker_that_is_not_there_gives_one_message(config_file, closed_port):
    url = f"mqtt://ann:s3cret@127.0.0.1:{closed_port}"
    with run("-c", config_file(), "--broker", url, *TOPIC, password="") as process:
        (said,) = process.stderr.readlines()
        assert process.wait() == 2
    assert "cannot be reached" in said and "s3cret" not in said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give --topic"),
        (("--broker", "http://ann:s3cret@127.0.0.1", *TOPIC), "not a broker's URL"),
        (("--ca-file", __file__, *TOPIC), "mqtts://"),
        (("--changes", "home/{entity}/fused", *TOPIC), "come back as reports"),
        (("--frame", "vehicel", *TOPIC), 'did you mean "vehicle"'),
    ],
)
def test_a_wrong_call_is_explained(config_file, closed_port, arguments, message):
    result = cli("mqtt", "-c", config_file(), "--broker", f"127.0.0.1:{closed_port}", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr and "s3cret" not in result.stderr
