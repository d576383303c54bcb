"""Two things that only Linux's TCP can do for a connection."""

import socket
import sys
import time

LAST_DATA_RECV = slice(52, 56)  # in struct tcp_info: milliseconds, counted in kernel ticks
KERNEL_TICK = time.clock_getres(6)  # of CLOCK_MONOTONIC_COARSE


def unread_seconds(connection: socket.socket) -> float:
    """At least how long the latest data lay in the kernel: before a worker took it, or while one was busy."""
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, LAST_DATA_RECV.stop)
    return max(int.from_bytes(info[LAST_DATA_RECV], sys.byteorder) / 1000 - KERNEL_TICK, 0.0)


def acknowledge_now(connection: socket.socket) -> None:
    """Under Nagle's algorithm, a client holds back the rest of its request until it is acknowledged."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
