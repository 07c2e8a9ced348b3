"""A real RabbitMQ with its MQTT plugin, on loopback."""

import os
import signal
import subprocess

from tests.support import wait_for
from workers.config import HOST
from workers.local.packages import install
from workers.local.server import free_port

RABBITMQ = "rabbitmq-server 4.2.*"


class RabbitMQ:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        self._folder = folder
        self._bin = install(RABBITMQ)
        (folder / "plugins").write_text("[rabbitmq_mqtt].")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp = none\nmqtt.listeners.tcp.1 = {HOST}:{self.port}\nlog.console = true\n"
        )
        self._env = os.environ | {
            "PATH": f"{self._bin}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(free_port()),
            "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
        }

    def start(self):
        program = self._bin.parent / "lib/rabbitmq/sbin/rabbitmq-server"
        log = self._folder / "console.log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [program],
                env=self._env,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        wait_for(lambda: self._process.poll() is not None or "startup complete" in log.read_text())
        assert self._process.poll() is None, log.read_text()

    def save(self):
        """It has saved each message before it acknowledged it."""

    def kill(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def __enter__(self):
        # Erlang would start its name server as a daemon, which nothing ends.
        self._names = subprocess.Popen([self._bin / "epmd"], env=self._env)
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self._process.poll() is None:
            self.kill()
        self._names.kill()
        self._names.wait()
