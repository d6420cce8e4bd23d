import argparse
import json

from tqdm import tqdm

from . import peers, report
from .lab import clear_environment, hashed_directory, lab, system_stores
from .runner import measure
from .soak import soak
from .workloads import DEFAULT, OURS, SERIES, SWEEP_THREADS, WARM, WORKLOADS


def positive(kind):
    def number(text):
        if not kind(text) > 0:
            raise ValueError(text)
        return kind(text)

    return number


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Plain requests beside cachedssl, over loopback TLS."
    )
    add = parser.add_argument
    names = [*WORKLOADS, *SERIES, "sweep"]
    add("workloads", nargs="*", help=f"all, or some of: {', '.join(names)}")
    add("--peers", action="store_true", help="measure other libraries too")
    add("--install-peers", action="store_true", help="install them under .peers/, then exit")
    add("--threads", type=positive(int), default=30)
    add("--rounds", type=positive(int), default=5)
    add("--processes", type=positive(int), default=1, help="start each client this many times")
    add("--seconds", type=positive(float), default=0.25, help="per client and round")
    add("--delay", type=positive(float), default=0, help="the server's wait, in milliseconds")
    add("--server", choices=["builtin", "nginx"], default="builtin")
    add("--soak", type=positive(int), metavar="COUNT", help="soak with this many requests instead")
    add("--json", type=argparse.FileType("w"), metavar="FILE", help="write every figure there")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - {*names, "all"}:
        parser.error(f"unknown workload {', '.join(unknown)}. Choose from: all, {', '.join(names)}")
    if arguments.delay and arguments.server == "nginx":
        parser.error("--delay needs the built-in server")
    arguments.workloads = names if "all" in arguments.workloads else arguments.workloads or DEFAULT
    return arguments


def plan(arguments):
    for name in arguments.workloads:
        if name == "sweep":
            for threads in SWEEP_THREADS:
                yield name, WORKLOADS["get"]._replace(threads=threads, clients=(*OURS, WARM))
        elif name in SERIES:
            for workload in SERIES[name]:
                yield name, workload
        else:
            workload = WORKLOADS[name]
            clients = [client for client in workload.clients if arguments.peers or not client.peer]
            yield name, workload._replace(clients=clients)


def run(arguments, steps, place, versions):
    turns = (arguments.rounds + 1) * arguments.processes
    total = sum(len(workload.clients) for _, workload in steps) * turns
    with tqdm(total=total, unit="round", leave=False, disable=None) as progress:
        for name, workload in steps:
            missing = [c for c in workload.clients if not versions.get(workload.peer_of(c), True)]
            clients = [client for client in workload.clients if client not in missing]
            progress.set_description(name)
            progress.update(len(missing) * turns)
            threads = workload.threads or arguments.threads
            pace = arguments.rounds, arguments.seconds
            rows = measure(workload, clients, place, threads, *pace, progress, arguments.processes)
            result = {"name": name, "title": workload.title, "threads": threads, "rows": rows}
            result["missing"] = sorted({workload.peer_of(client) for client in missing})
            progress.write(report.section(result))
            yield result


def main():
    arguments = parse_arguments()
    if arguments.install_peers:
        peers.install()
        return
    clear_environment()
    steps = list(plan(arguments))
    wanted = {workload.peer_of(client) for _, workload in steps for client in workload.clients}
    versions = {name: peers.version(name) for name in peers.PEERS if name in wanted}
    results = {"environment": {**report.environment(), "server": arguments.server, **versions}}
    print(
        ", ".join(f"{k}: {v or 'missing'}" for k, v in results["environment"].items()), end="\n\n"
    )
    origins, tenants = (max(getattr(w, name) for _, w in steps) for name in ("origins", "tenants"))
    with lab(arguments.server, origins, arguments.delay / 1000, tenants) as place:
        if "paced" in arguments.workloads:
            place["directory"] = hashed_directory(place)
        if any(workload.store for _, workload in steps):
            place["stores"] = system_stores(place)
        if arguments.soak:
            results.update(soak(place, arguments.soak, arguments.threads))
        else:
            results["workloads"] = list(run(arguments, steps, place, versions))
            print(report.summary(results["workloads"]))
    if arguments.json:
        with arguments.json as file:
            json.dump(results, file, indent=1)
    if results.get("failures"):
        raise SystemExit(f"Failures: {results['failures']}")


main()
