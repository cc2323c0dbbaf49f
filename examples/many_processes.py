"""Fit one forest across several processes, each of which loads only its own rows.

With no arguments, this starts two processes on this machine that talk over loopback alone. On a
cluster, run it once on each machine with the address of the first:

    python many_processes.py --coordinator HOST:PORT --processes 4 --index 0

JAX's connections are not authenticated or encrypted by default, so use a network that you trust.
"""

import argparse
import ipaddress
import os
import socket
import subprocess
import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

import jaxens as je

N_ROWS, N_COLUMNS = 2001, 6
FOREST = je.random_forest(10, max_depth=8)


def read_rows(start, stop):
    """Stand in for reading a range of rows from a file: each row depends on its number alone."""
    stream = np.random.PCG64(0).advance(start * N_COLUMNS)
    X = np.random.Generator(stream).random((stop - start, N_COLUMNS)).astype(np.float32)
    return X, (X[:, 0] + X[:, 1] * X[:, 2] > 0.7).astype(np.int32)


def load_table():
    """Return X, y and weights, split over all devices. Rows of weight 0 even out the shares."""
    # Unlike jax.make_mesh, this keeps the devices, and so the rows, in the order of the processes.
    mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
    share = -(-N_ROWS // mesh.size) * jax.local_device_count()
    start = min(jax.process_index() * share, N_ROWS)
    X, y = read_rows(start, min(start + share, N_ROWS))

    def split(own):
        padded = np.pad(own, [(0, share - len(own))] + [(0, 0)] * (own.ndim - 1))
        by_row = NamedSharding(mesh, PartitionSpec("rows"))
        return jax.make_array_from_process_local_data(by_row, padded)

    return split(X), split(y), split(np.ones(len(y), np.float32))


def join(coordinator, n_processes, index):
    jax.distributed.initialize(
        coordinator,
        n_processes,
        index,
        coordinator_bind_address=coordinator,  # The default listens on every interface.
        cluster_detection_method="deactivate",
        initialization_timeout=60,
        heartbeat_timeout_seconds=10,
        shutdown_timeout_seconds=30,
    )


def fit_and_report(save_to):
    X, y, weights = load_table()
    model = je.fit(FOREST, jax.random.key(0), X, y, weights=weights, progress=False)
    error = je.oob_error(model, X, y)  # Every process must take part, and gets the same figure.
    if jax.process_index() == 0:
        print(f"processes: {jax.process_count()}, out-of-bag error: {error:.4f}")
        if save_to:
            je.save(model, save_to)


def gloo_stays_on_loopback():
    """Tell whether Gloo, which carries the sums, would listen on loopback.

    JAX has no setting for its address: it takes one that this machine's name resolves to.
    """
    try:
        found = socket.getaddrinfo(socket.gethostname(), None, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return False
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


def start_two(script, *arguments, **options):
    """Start two copies of a script, with a CPU device each and a coordinator on loopback."""
    if not gloo_stays_on_loopback():
        raise RuntimeError("this machine's name does not resolve to loopback alone")
    with socket.create_server(("127.0.0.1", 0)) as free:
        coordinator = f"127.0.0.1:{free.getsockname()[1]}"
    # gRPC would send even loopback connections through a proxy.
    env = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    env |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    command = [sys.executable, script, *arguments, "--coordinator", coordinator, "--processes", "2"]
    return [subprocess.Popen([*command, "--index", index], env=env, **options) for index in "01"]


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--processes", type=int, help="how many there are")
    parser.add_argument("--index", type=int, help="which one this is, from 0")
    parser.add_argument("--save", metavar="PATH", help="where process 0 writes the model")
    options = parser.parse_args()
    if [options.coordinator, options.processes, options.index].count(None) not in (0, 3):
        parser.error("--coordinator, --processes and --index go together")
    return options


def main():
    options = parse()
    if options.coordinator:
        join(options.coordinator, options.processes, options.index)
        fit_and_report(options.save)
    elif gloo_stays_on_loopback():
        processes = start_two(__file__, *sys.argv[1:])
        if any([process.wait() for process in processes]):
            sys.exit("a process failed")
    else:
        print("Two processes would listen beyond loopback here, so one does all the work.")
        fit_and_report(options.save)


if __name__ == "__main__":
    main()
