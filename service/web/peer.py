"""Find the operating-system user at the other end of a loopback connection, on Linux."""

import socket
import struct
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import Any

_TABLE_PATHS = {4: Path("/proc/net/tcp"), 6: Path("/proc/net/tcp6")}


def find_peer_uid(connection: socket.socket) -> int | None:
    """Return None if the peer has closed its socket, or is not on this machine."""
    try:
        client_address = connection.getpeername()
        server_address = connection.getsockname()
    except OSError:
        return None
    # An IPv6 socket can connect to an IPv4 server, by its IPv4-mapped address.
    for ip_version in (4, 6) if connection.family == socket.AF_INET else (6,):
        endpoints = " ".join(
            _format_endpoint(address, ip_version) for address in (client_address, server_address)
        )
        if (uid := _find_socket_uid(_TABLE_PATHS[ip_version], endpoints)) is not None:
            return uid
    return None


def _find_socket_uid(table_path: Path, endpoints: str) -> int | None:
    if not table_path.exists():  # IPv6 is disabled
        return None
    with table_path.open() as table:
        for line in table:
            if f": {endpoints} " in line:
                uid, _, inode = line.split()[7:10]
                if inode != "0":  # a closed socket has no inode, and is listed as root's
                    return int(uid)
    return None


def _format_endpoint(socket_address: Any, ip_version: int) -> str:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    host, port = socket_address[:2]
    address = ip_address(host)
    if isinstance(address, IPv4Address) and ip_version == 6:
        address = IPv6Address(f"::ffff:{address}")
    words = "".join(f"{word:08X}" for [word] in struct.iter_unpack("=I", address.packed))
    return f"{words}:{port:04X}"
