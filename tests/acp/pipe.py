"""An agent that only joins its standard streams to a test on loopback, and exits 3 when that hangs up."""

import json
import os
import socket
import sys
import threading

test = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
test.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
test.sendall(json.dumps(dict(os.environ)).encode() + b"\n")
print("chatter on standard error", file=sys.stderr, flush=True)


def forward():
    while data := os.read(0, 2**16):
        test.sendall(data)


threading.Thread(target=forward, daemon=True).start()
while data := test.recv(2**16):
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
os._exit(3)
