"""The broker's address, and how to log in to it."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from workers.errors import ConfigError

_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Broker:
    """Where a broker is, and how to log in to it."""

    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{self.host}:{self.port}"

    @classmethod
    def at(
        cls,
        url: str,
        password: str | None = None,
        ca_file: Path | None = None,
        cert_file: Path | None = None,
        key_file: Path | None = None,
    ) -> "Broker":
        """Parse a broker's URL. No error quotes it, because it may hold a password."""
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            port = parts.port or _PORTS[parts.scheme]
            is_url = parts.scheme in _PORTS and parts.path in ("", "/") and not parts.query
        except (ValueError, KeyError):
            is_url = False
        if not is_url or not parts.hostname or parts.fragment:
            raise ConfigError(
                "mqtt.broker or --broker is not a broker's URL; give mqtt[s]://[user@]host[:port]"
            )
        if parts.scheme == "mqtt" and (ca_file or cert_file or key_file):
            raise ConfigError("certificate files need TLS; start the broker's URL with mqtts://")
        password = password or (parts.password and unquote(parts.password))
        if password and not parts.username:
            raise ConfigError("there is a password but no user; name one, as in mqtt://user@host")
        tls = _tls(ca_file, cert_file, key_file) if parts.scheme == "mqtts" else None
        return cls(parts.hostname, port, parts.username and unquote(parts.username), password, tls)


def _tls(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    if key_file and not cert_file:
        raise ConfigError("a key file goes with a certificate file; give both")
    try:
        context = ssl.create_default_context(cafile=ca_file)
        if cert_file:
            context.load_cert_chain(cert_file, key_file)
    except OSError as error:
        raise ConfigError(
            f"a certificate or key cannot be read ({error}); give PEM files"
        ) from None
    return context
