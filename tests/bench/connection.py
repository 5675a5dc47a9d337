"""An HTTP client that costs little."""

import re
import socket

import wrk
from processes import Server


class Connection:
    """It shares the server's core, so its own time counts, and http.client's is not small."""

    def __init__(self, server: Server, path: str, content_type: str = "application/json") -> None:
        self.head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {content_type}\r\n"
        self.port = int(server.url.rpartition(":")[2])
        self.socket: socket.socket | None = None
        self.headers = b""  # of the last reply, in lower case

    def close(self) -> None:
        if self.socket:
            self.socket.close()
        self.socket = None

    def post(self, body: bytes) -> bytes:
        self.socket = self.socket or socket.create_connection(("127.0.0.1", self.port), 600)
        self.socket.sendall(f"{self.head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        # llama-server writes a reply in two parts, and would wait 40 ms for a delayed ACK.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        received = bytearray()
        while (end := received.find(b"\r\n\r\n")) < 0:
            received += self._receive()
        headers = self.headers = bytes(received[:end]).lower()
        length = int(re.findall(rb"content-length: (\d+)", headers)[0])
        while len(received) < end + 4 + length:
            received += self._receive()
        if not headers.startswith(b"http/1.1 200"):
            raise wrk.LoadError(received.decode(errors="replace"))
        if b"connection: close" in headers:
            self.close()
        return bytes(received[end + 4 :])

    def _receive(self) -> bytes:
        if not self.socket or not (data := self.socket.recv(1 << 16)):
            raise wrk.LoadError(f"the server on port {self.port} closed the connection")
        return data
