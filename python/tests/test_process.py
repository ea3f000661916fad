import ast
import multiprocessing
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import Lender, Start, line_of, output_of, pause

import rdmio

ROOT = Path(__file__).parents[2]


def pull(address: str, token: bytes) -> None:
    sink = bytearray(5)
    engine = rdmio.Engine()
    peer = engine.connect(address).wait()
    peer.read(engine.register(sink).wait(), [0], token).wait()
    peer.send(sink).wait()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_makes_its_own_engine(engine: rdmio.Engine, url: str, method: str) -> None:
    listener = engine.listen(url)
    token = engine.register(b"hello").wait().lease([0], "read", ttl=600).token
    context = multiprocessing.get_context(method)
    child = context.Process(target=pull, args=(listener.address, token))  # type: ignore[attr-defined]
    child.start()
    child.join()
    assert child.exitcode == 0
    assert listener.accept().wait().receive().wait() == b"hello"
    with pytest.raises(TypeError, match="belongs to its process"):
        pickle.dumps(engine)


def test_an_inherited_engine_raises_and_the_parents_goes_on(start: Start, url: str) -> None:
    program = """
        import os, sys, warnings, rdmio
        warnings.simplefilter("ignore", DeprecationWarning)
        with rdmio.Engine() as engine:
            listener = engine.listen(sys.argv[1])
            pool = engine.register(bytearray(2), 1).wait()
            lease = pool.lease([0], "read")
            peer = engine.connect(listener.address).wait()
            waiting = peer.receive()
            if os.fork() == 0:
                for call in (
                    lambda: engine.listen(sys.argv[1]), lambda: engine.connect(listener.address),
                    lambda: engine.register(b"x"), engine.counters, listener.accept, pool.close,
                    lambda: pool.lease([0], "read"), lease.renew, lease.revoke, lease.ended,
                    lambda: peer.read(pool, [1], lease.token), lambda: peer.send(b""),
                    peer.receive, peer.close, waiting.wait,
                ):
                    try:
                        call()
                    except rdmio.Closed as error:
                        print("before a fork" in str(error))
                sys.exit()
            assert os.wait()[1] == 0
            peer.read(pool, [1], lease.token).wait()
    """
    assert output_of(start(program, url)).split() == ["True"] * 15


def test_ctrl_c_cancels_a_wait_that_holds_no_gil(start: Start, lender: Lender) -> None:
    program = """
        import sys, threading, time, rdmio
        engine = rdmio.Engine()
        pool = engine.register(bytearray(4 << 20), 4096).wait()
        peer = engine.connect(sys.argv[1]).wait()
        print("connected", flush=True)
        reading = peer.read(pool, range(1024), bytes.fromhex(input()))

        def tell():
            main = threading.main_thread().ident
            while sys._current_frames()[main].f_locals.get("self") is not reading:
                time.sleep(0.01)
            print("waiting", flush=True)

        # From here on, only a thread that blocks lets the other run.
        sys.setswitchinterval(1000)
        threading.Thread(target=tell).start()
        try:
            reading.wait()
        except KeyboardInterrupt:
            print(reading.done())
    """
    reader = start(program, lender.address)
    assert line_of(reader) == "connected"
    pause(lender.process)
    print(lender.token.hex(), file=reader.stdin, flush=True)
    assert line_of(reader) == "waiting"
    reader.send_signal(signal.SIGINT)
    assert line_of(reader) == "True"


def test_exits_cleanly_with_transfers_in_flight(start: Start, url: str) -> None:
    program = """
        import sys, threading, rdmio
        engine = rdmio.Engine()
        source, sink = (engine.register(bytearray(32 << 20), 4096).wait() for _ in range(2))
        lease = source.lease(range(source.blocks), "read")
        peer = engine.connect(engine.listen(sys.argv[1]).address).wait()

        def keep(call):
            def run():
                while True:
                    try:
                        call()
                    except rdmio.Error:
                        pass
            threading.Thread(target=run, daemon=True).start()

        keep(lambda: peer.read(sink, range(sink.blocks), lease.token).wait())
        keep(lambda: peer.receive().wait())
        keep(engine.counters)
        lease.finished().wait()
        for _ in range(8):
            peer.read(sink, range(sink.blocks), lease.token)
        print("leaving")
    """
    assert output_of(start(program, url)) == "leaving\n"


def test_the_module_needs_no_static_thread_local_storage() -> None:
    """Libraries that were loaded earlier may have used all of that up."""
    module = sys.modules["rdmio._native"].__file__
    relocations = subprocess.check_output(["readelf", "-Wrd", str(module)], text=True)
    assert re.search("DTPMOD|TLSDESC", relocations)
    assert not re.search("STATIC_TLS|TPOFF64(?<!DTPOFF64)|TLS_TPREL", relocations)


@pytest.mark.parametrize(("name", "lines"), [("prefill_decode", 4), ("weights", 2)])
def test_example(name: str, lines: int, url: str) -> None:
    command = [sys.executable, str(ROOT / f"examples/python/{name}.py"), url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    transport = "shm" if "shm" in url else "tcp"
    assert [line.split()[-1] for line in done.stdout.splitlines()] == [transport] * lines


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_manuals_programs_run(start: Start, page: str) -> None:
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    programs = [each for each in blocks if "import " in each]
    assert programs
    for block in blocks:
        compile(block, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    for program in programs:
        output_of(start(program))
