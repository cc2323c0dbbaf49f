"""Two real processes, on loopback alone."""

import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

import jaxens as je
from examples import many_processes as example
from tests.support import KEY, assert_same_arrays

ROOT = Path(__file__).parents[2]
JOIN = """
import os, signal, threading
import jax, pytest, jaxens as je
from examples import many_processes as example

options = example.parse()
example.join(options.coordinator, options.processes, options.index)
key = jax.random.key(0)
"""
SHARE_MEMBERS = """
from tests.support import assert_same_arrays, blobs

mesh, stumps, (X, y) = jax.make_mesh((2,), ("members",)), je.stump_forest(5), blobs()
with pytest.raises(ValueError, match="key differs between processes"):
    je.fit(stumps, jax.random.key(options.index), X, y, mesh=mesh)
with pytest.raises(ValueError, match="X differs.*make_array_from_process_local_data"):
    je.fit(stumps, key, *blobs(seed=options.index), mesh=mesh)
model = je.fit(stumps, key, X, y, mesh=mesh)
assert_same_arrays(model, je.fit(stumps, key, X, y))
assert_same_arrays(je.predict(model, X, mesh=mesh), je.predict(model, X))
"""
ONE_DIES = """
X, y, weights = example.load_table()
je.fit(je.stump_forest(64), key, X, y, weights=weights)
print("fitted", flush=True)
if options.index == {victim}:
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGKILL)).start()
while True:
    je.fit(je.stump_forest(6400), key, X, y, weights=weights)
"""


@pytest.fixture
def run_two(monkeypatch):
    """Give a function that runs a script twice at once, and returns each exit code and output."""
    if not example.gloo_stays_on_loopback():
        pytest.skip("Gloo would listen on an address that is not loopback")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)

    def run(script, *arguments, folder):
        # A file, since a full pipe would stall one process while we wait for the other.
        with (folder / "output").open("a+") as output, contextlib.ExitStack() as stack:
            processes = example.start_two(
                script, *arguments, stdout=output, stderr=subprocess.STDOUT
            )
            for process in processes:
                stack.enter_context(process)
                stack.callback(process.kill)
            codes = [process.wait(timeout=240) for process in processes]
            output.seek(0)
            return codes, output.read()

    return run


@pytest.mark.slow
def test_two_processes_give_the_model_of_one(run_two, tmp_path):
    codes, output = run_two(example.__file__, "--save", tmp_path / "model", folder=tmp_path)
    assert codes == [0, 0], output
    X, y = example.read_rows(0, example.N_ROWS)
    alone, together = je.fit(example.FOREST, KEY, X, y), je.load(tmp_path / "model")
    assert_same_arrays(together.members, alone.members)
    np.testing.assert_array_equal(je.predict(together, X), je.predict(alone, X))
    assert f"processes: 2, out-of-bag error: {je.oob_error(alone, X, y):.4f}" in output


@pytest.mark.slow
def test_processes_that_share_the_members_need_the_same_key_and_table(run_two, tmp_path):
    script = tmp_path / "share_members.py"
    script.write_text(JOIN + SHARE_MEMBERS)
    codes, output = run_two(script, folder=tmp_path)
    assert codes == [0, 0], output


@pytest.mark.slow
@pytest.mark.parametrize("victim", [0, 1], ids=["coordinator", "other"])
def test_when_one_process_dies_the_other_ends_with_an_error(run_two, victim, tmp_path):
    script = tmp_path / "one_dies.py"
    script.write_text(JOIN + ONE_DIES.format(victim=victim))
    codes, output = run_two(script, folder=tmp_path)
    assert codes[victim] == -signal.SIGKILL, output
    assert codes[1 - victim] != 0, output
    assert output.count("fitted") == 2, output


@pytest.mark.parametrize(
    "addresses, expected",
    [(["127.0.1.1", "::1"], True), (["127.0.0.1", "192.0.2.1"], False), (["fe80::1%eth0"], False)],
)
def test_every_address_of_the_machines_name_must_be_loopback(addresses, expected, monkeypatch):
    found = [(0, 0, 0, "", (address, 0)) for address in addresses]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    assert example.gloo_stays_on_loopback() == expected


def test_no_process_starts_where_gloo_would_leave_loopback(monkeypatch):
    monkeypatch.setattr(example, "gloo_stays_on_loopback", lambda: False)
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("a process started"))
    with pytest.raises(RuntimeError, match="loopback"):
        example.start_two(example.__file__)
