"""`offline.py SOCKET PORT COMMAND...`: in a new network namespace, give COMMAND the mock model at PORT."""

import fcntl
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress

SET_INTERFACE_FLAGS, UP = 0x8914, 1


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def forward(listener, path):
    while True:
        near, far = listener.accept()[0], socket.socket(socket.AF_UNIX)
        far.connect(path)
        for ends in (near, far), (far, near):
            threading.Thread(target=copy, args=ends, daemon=True).start()


path, port, *command = sys.argv[1:]
with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
threading.Thread(
    target=forward, args=(socket.create_server(("127.0.0.1", int(port))), path), daemon=True
).start()
sys.exit(subprocess.call(command))
