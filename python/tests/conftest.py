import os
import signal
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pytest

import rdmio

URLS = {"shm": "auto://127.0.0.1:0?transports=shm", "tcp": "tcp://127.0.0.1:0"}

Start = Callable[..., "subprocess.Popen[str]"]


@pytest.fixture(params=URLS)
def url(request: pytest.FixtureRequest) -> str:
    return URLS[request.param]


@pytest.fixture
def engine() -> Iterator[rdmio.Engine]:
    with rdmio.Engine() as made:
        yield made


@pytest.fixture
def peer(engine: rdmio.Engine) -> rdmio.Peer:
    """The engine, connected to itself."""
    return engine.connect(engine.listen(URLS["shm"]).address).wait()


@pytest.fixture
def start() -> Iterator[Start]:
    """Starts a Python program from its text."""
    started: list[subprocess.Popen[str]] = []

    def run(program: str, *arguments: str) -> "subprocess.Popen[str]":
        command = [sys.executable, "-c", textwrap.dedent(program), *arguments]
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True))
        return started[-1]

    yield run
    for each in started:
        with each:
            each.kill()


def output_of(process: "subprocess.Popen[str]") -> str:
    """It must exit cleanly."""
    output, errors = process.communicate(timeout=100)
    assert (process.returncode, errors) == (0, "")
    return output


def line_of(process: "subprocess.Popen[str]") -> str:
    assert process.stdout is not None
    return process.stdout.readline().strip()


def wait_until(happened: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not happened():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def pause(process: "subprocess.Popen[str]") -> None:
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


@dataclass
class Lender:
    """Another process, which lends 1,024 blocks of 4 KiB that are full of sevens."""

    process: "subprocess.Popen[str]"
    address: str
    token: bytes


@pytest.fixture
def lender(start: Start, url: str) -> Lender:
    program = """
        import sys, rdmio
        engine = rdmio.Engine()
        lease = engine.register(bytes([7]) * (4 << 20), 4096).wait().lease(range(1024), "read", 600)
        print(engine.listen(sys.argv[1]).address, lease.token.hex(), flush=True)
        sys.stdin.read()
    """
    process = start(program, url)
    address, token = line_of(process).split()
    return Lender(process, address, bytes.fromhex(token))
