"""Starts one of OpenEnv's environments for rewards to play in, under Unsloth's names."""

import atexit
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from ._config import PathLike
from ._errors import Error

Client = TypeVar("Client")

_HOST = "127.0.0.1"
_SECONDS_TO_START = 60
_servers: dict[int, subprocess.Popen[bytes]] = {}  # By port. They end with this process.


def is_port_open(host: str, port: int) -> bool:
    """Whether something listens there."""
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, port)) == 0


def _start(server: str, folder: PathLike | None, environment: Mapping[str, str] | None) -> int:
    with socket.create_server((_HOST, 0)) as reserved:
        port: int = reserved.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", server, "--host", _HOST, "--port", str(port), "--log-level", "error"]
    process = _servers[port] = subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL)
    atexit.register(process.terminate)
    deadline = time.monotonic() + _SECONDS_TO_START
    while process.poll() is None and time.monotonic() < deadline:
        if is_port_open(_HOST, port):
            return port
        time.sleep(0.05)
    process.kill()
    raise Error(f"`server` {server} did not start; see its messages, and check that uvicorn is installed")


def launch_openenv(
    port: int | None = None,
    openenv_process: Client | None = None,
    *,
    server: str,
    openenv_class: Callable[..., Client],
    working_directory: PathLike | None = None,
    environment: Mapping[str, str] | None = None,
) -> tuple[int, Client]:
    """A port and a client: the given ones while their server runs, or else those of a new one on a free local port."""
    if port in _servers and openenv_process is not None and _servers[port].poll() is None:
        return port, openenv_process
    port = _start(server, working_directory, environment)
    return port, openenv_class(base_url=f"http://{_HOST}:{port}")
