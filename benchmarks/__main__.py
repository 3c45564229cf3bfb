"""Runs skyplan and its peers in turn on the same work: python -m benchmarks [SUITE...]"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from . import edit, gateway, hosts, installs, launching, planning, provisioning, queues, server, slots
from .timing import Results

SUITES = {
    "start": (planning.start_up, ["skypilot"]),
    "plugins": (planning.plugins, [installs.ONLY_AWS]),
    "scale": (planning.scale, []),
    "placement": (planning.placement, []),
    "setup": (hosts.eight, ["pyinfra", "ansible"]),
    "fleet": (hosts.fleet, []),
    "boot": (launching.guest, []),
    "ray": (launching.ray, [installs.RAY_WHEELS]),
    "edit": (edit.many_files, []),
    "cloud": (provisioning.parallel_map, ["tofu"]),
    "unchanged": (provisioning.unchanged, []),
    "queue": (queues.long_queue, []),
    "slots": (slots.busy_slots, []),
    "gateway": (gateway.requests, ["skypilot"]),
    "server": (server.many_projects, []),
}
_INSIDE = "SKYPLAN_BENCHMARK_NAMESPACE"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=Path(tempfile.gettempdir(), "skyplan-peers"), help="their folder")
    parser.add_argument("--alone", action="store_true", help="leave out the peers that need installing")
    args = parser.parse_args()
    if unknown := set(args.suites) - SUITES.keys():
        parser.error(f"there is no suite {min(unknown)}")
    chosen = args.suites or list(SUITES)
    if not os.environ.get(_INSIDE):
        for peer in () if args.alone else {peer for name in chosen for peer in SUITES[name][1]}:
            installs.ensure(peer, args.peers)
        # Without bytecode, a tool would be timed compiling itself.
        folders = [
            "skyplan",
            "schemas",
            "state",
            "providers",
            *(() if args.alone else args.peers.glob("*/lib/python*")),
        ]
        subprocess.run([sys.executable, "-m", "compileall", "-qq", "-j0", *folders], check=False)
        # The peers call home, so everything runs with no route out.
        argv = ["unshare", "--net", sys.executable, "-m", "benchmarks", *sys.argv[1:]]
        os.execvpe(argv[0], argv, os.environ | {_INSIDE: "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    results = Results(args.rounds, None if args.alone else args.peers)
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["HOME"] = folder
            os.environ["SKYPLAN_CATALOG"] = folder
            SUITES[name][0](Path(folder), results)
        print(results.table(), end="\n\n", flush=True)


main()
