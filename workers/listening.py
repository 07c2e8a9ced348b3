"""The default ports, and how `up` and `demo` give a child a port that they have opened for it."""

import os
import socket

PAGE_PORT = 8080
METRICS_PORT = 9464
NOTIFY_METRICS_PORT = 9465
LISTENER_VARIABLE = "DSFUSION_LISTENER_FD"


def inherited_listener() -> socket.socket | None:
    """The socket to serve on, if the parent process opened one. It can be taken only once."""
    descriptor = os.environ.pop(LISTENER_VARIABLE, None)
    return socket.socket(fileno=int(descriptor)) if descriptor else None
