"""Whether a remote worker is there. TensorFlow itself can wait for ever on one that is not."""

from __future__ import annotations

import socket
import threading
import time
from typing import Any

#: What an HTTP/2 client says first. A live gRPC server answers it; a stopped process only accepts.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00"
_SETTINGS_FRAME = b"\x04"
RETRY_SECONDS = 0.1


def endpoint(address: Any) -> tuple[str, int]:
    host, _, port = address.rpartition(":") if isinstance(address, str) else ("", "", "")
    if not (host and port.isdigit() and 0 < int(port) < 65536):
        raise ValueError(f"an address has the form 'host:port', not {address!r}")
    return host.strip("[]"), int(port)


class Worker:
    """A task of a cluster, and an idle connection to it, whose end shows at no cost that it has died."""

    def __init__(self, task: str, address: str, timeout: float) -> None:
        self._name, self._endpoint, self._timeout = f"{task} at {address}", endpoint(address), timeout
        self._connection: socket.socket | None = None
        self._lock = threading.Lock()

    def __str__(self) -> str:
        return self._name

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _greet(self, patience: float) -> None:
        self.close()
        try:
            self._connection = socket.create_connection(self._endpoint, patience)
            self._connection.sendall(_GREETING)
            if self._connection.recv(4, socket.MSG_WAITALL)[3:] != _SETTINGS_FRAME:
                raise OSError("what listens there is no TensorFlow server")
            self._connection.setblocking(False)
        except OSError as error:
            self.close()
            raise ConnectionError(f"{self} does not answer: {error}") from None

    def wait_until(self, deadline: float) -> None:
        while True:
            try:
                return self._greet(max(deadline - time.monotonic(), RETRY_SECONDS))
            except ConnectionError:
                if time.monotonic() + RETRY_SECONDS >= deadline:
                    raise
            time.sleep(RETRY_SECONDS)

    def check(self) -> None:
        """Raise `ConnectionError` if it has gone."""
        with self._lock:
            try:
                while self._connection is not None and self._connection.recv(4096):
                    pass
            except BlockingIOError:
                return
            except OSError:
                pass
            # A live server closes idle connections too.
            self._greet(self._timeout)


#: The connected workers, by the start of their devices' names.
workers: dict[str, Worker] = {}
