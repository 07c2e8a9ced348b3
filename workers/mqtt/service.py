"""Runs a bridge until a signal ends it, and starts it anew when its settings are edited."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path

from fusion.errors import FusionError
from workers.config import Config
from workers.config_watch import FileEdits
from workers.errors import UnavailableError
from workers.mqtt.bridge import Bridge
from workers.mqtt.connection import CONNECT_SECONDS
from workers.storage.connection import FAILURES

TRIAL_SECONDS = 3 * CONNECT_SECONDS
"""If an edited bridge fails within this time, the one before it is started again."""

log = logging.getLogger(__name__)


class BridgeService:
    """The main thread of `dsfusion mqtt`. `load` reads the config file again."""

    def __init__(self, load: Callable[[], Bridge], path: Path) -> None:
        self._bridge = self._previous = load()
        self._load = load
        self._edits = FileEdits(path)
        self._trial_ends_at = 0.0
        self._stop = threading.Event()
        self._is_ending = False

    def run(self, url: str | None, config: Config | None) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._end)
        while not self._is_ending:
            try:
                self._bridge.run(url, config, self._stop, self._reload)
            except (FusionError, *FAILURES) as error:
                is_outage = isinstance(error, (UnavailableError, *FAILURES))
                if self._bridge is not self._previous and time.monotonic() < self._trial_ends_at:
                    log.error("the edited config file is not used", extra={"cause": str(error)})
                    self._bridge = self._previous
                elif is_outage and self._trial_ends_at:  # only the first start may not wait
                    log.warning("cannot start again yet", extra={"cause": str(error)})
                    time.sleep(2)
                else:
                    raise
            self._stop.clear()

    def _end(self, *_: object) -> None:
        self._is_ending = True
        self._stop.set()

    def _reload(self) -> None:
        if self._stop.is_set() or not self._edits.poll():
            return
        try:
            bridge = self._load()
        except (FusionError, OSError) as error:
            log.error("the edited config file is not used", extra={"cause": str(error)})
            return
        if bridge != self._bridge:
            log.info("[mqtt] was edited; connecting anew")
            self._previous = self._bridge
            self._bridge = bridge
            self._trial_ends_at = time.monotonic() + TRIAL_SECONDS
            self._stop.set()
