"""Invented snapshots for a workspace named `example`. No machine stands behind any figure here."""

import math
import random
import time
from collections import Counter

from skyplan.server.dashboard import store
from skyplan.server.dashboard.snapshots import DAY, HOUR, Activity, Job, Jobs, Look, Resources, Spend, Summary
from skyplan.server.tables import Snapshot
from skyplan.server.workspaces import ensure_project
from skyplan_schemas.machines import Offer
from skyplan_schemas.pools import PoolStatus, WorkerStatus
from skyplan_schemas.service_status import ReplicaStatus, ServiceStatus
from skyplan_schemas.status import ClusterStatus, NodeStatus, Status
from skyplan_schemas.use import ClusterUse

WORKSPACE = "example"
_MACHINES = {"A100:8": ("p4d.24xlarge", 32.77), "A10G:1": ("g5.xlarge", 1.01), "L4:1": ("g6.xlarge", 0.80)}


def _curve(chance, level, now, *, quiet_for=0, digits=1):
    times = range(int(now) - DAY + 600, int(now), 300)
    values = [level * (0.86 + 0.08 * math.sin(at / 9000) + 0.06 * chance.random()) for at in times]
    return [(at, round(value, digits) if at < now - quiet_for else 0) for at, value in zip(times, values, strict=True)]


class _Project:
    def __init__(self, name, team):
        self.name, self.labels, self.now, self.chance = name, {"team": team}, time.time(), random.Random(name)
        self.clusters, self.use, self.readings, self.jobs, self.pools, self.services = [], {}, {}, [], [], []

    def _chart(self, address, busy, quiet_for=0, **counts):
        levels = {"gpu": busy or 80, "gpu_memory": 64, "cpu": 45, "memory": 38}
        curves = {key: _curve(self.chance, level, self.now, quiet_for=quiet_for) for key, level in levels.items()}
        self.readings[address] = curves | {key: _curve(self.chance, n, self.now, digits=0) for key, n in counts.items()}

    def cluster(self, name, gpus, busy, *, nodes=1, idle_hours=0, parent=None):
        kind, price = _MACHINES[gpus]
        shared = {"name": name, "status": "running", "hourly_cost": price * nodes, "labels": self.labels}
        machines = [NodeStatus(rank=n, id=f"i-example{n}", status="running", ip=f"203.0.113.{n}") for n in range(nodes)]
        offer = Offer(provider="aws", region="us-east-1", instance_type=kind, accelerators=gpus)
        self.clusters.append(ClusterStatus(nodes=machines, placement=offer, **shared))
        idle = {"idle_seconds": idle_hours * HOUR, "idle_cost": idle_hours * price * nodes}
        self.use[name] = ClusterUse(
            project=self.name, parent=parent, accelerators=gpus, gpu_percent=busy, **idle, **shared
        )
        self._chart(f"cluster/{name}", busy, idle_hours * HOUR)
        return self

    def sweep(self, trials):
        workers = [WorkerStatus(id=f"gpus-{n}", status="ready", hourly_cost=1.01) for n in range(1, 7)]
        for worker in workers:
            self.cluster(worker.id, "A10G:1", 88, parent="pool/gpus")
        done = trials * 3 // 5
        self.pools.append(PoolStatus(name="gpus", min_workers=0, max_workers=8, workers=workers, queued=trials - done))
        self._chart("pool/gpus", 88, workers=6, queued=trials - done)
        ended = {"started_at": self.now - 5 * HOUR, "ended_at": self.now - 4 * HOUR, "exit_code": 0}
        self.jobs += [Job(name=name, status="succeeded", **ended) for name in ("prepare", "download")]
        for n in range(trials):
            values = {"lr": ("0.1", "0.01", "3e-4", "0.03")[n % 4], "seed": str(n // 4 + 1)}
            job = Job(name=f"train-{'-'.join(values.values())}", status="pending", matrix="train", values=values)
            job = job.but(needs=["prepare", "download"], runs_on="gpus")
            if n < done + len(workers):
                job = job.but(status="running", cluster=workers[n % 6].id, started_at=self.now - 600 - n)
            if n < done:
                code, began = int(n % 13 == 4), self.now - 4 * HOUR + n
                job = job.but(status="failed" if code else "succeeded", exit_code=code, started_at=began)
                job = job.but(ended_at=began + self.chance.uniform(900, 1500))
            self.jobs.append(job)
        self.jobs.append(Job(name="baseline", status="succeeded", needs=["download"], **ended))
        self.jobs.append(Job(name="report", status="waiting", needs=["train", "baseline", "prepare"]))
        return self

    def service(self, name):
        replicas = [ReplicaStatus(id=f"{name}-{n}", status="ready", revision=3, hourly_cost=0.8) for n in range(1, 5)]
        for replica in replicas:
            self.cluster(replica.id, "L4:1", 61, parent=f"service/{name}")
        sizes = {"target_replicas": 4, "max_replicas": 8, "requests_per_second": 42, "hourly_cost": 3.2}
        url = f"https://{name}.example.com"
        self.services.append(ServiceStatus(name=name, status="ready", url=url, revision=3, replicas=replicas, **sizes))
        self._chart(f"service/{name}", 61, requests=46, ready=4, wanted=4)
        return self

    def _spend(self):
        rate, amounts = sum(use.hourly_cost for use in self.use.values()), {}
        for length, count in ((HOUR, 24), (DAY, 40)):
            last, usual = int(self.now // length), rate * length / HOUR
            amounts[length] = {last - n: usual * self.chance.uniform(0.6, 1) * 0.98**n for n in range(1, count)}
            amounts[length][last] = rate * (self.now % length) / HOUR
        return Spend(labels=self.labels, rate=rate, amounts=amounts)

    def look(self):
        gpus = {each.name: len(each.nodes) * int(each.placement.accelerators[-1]) for each in self.clusters}
        summary = Summary(
            taken_at=self.now,
            activity=Activity.RUNNING,
            spends=[self._spend()],
            machines=sum(len(cluster.nodes) for cluster in self.clusters),
            gpus=sum(gpus.values()),
            gpu_percent=sum(self.use[name].gpu_percent * count for name, count in gpus.items()) / sum(gpus.values()),
            idle=[use for use in self.use.values() if use.idle_seconds],
            jobs=Counter(job.status for job in self.jobs),
        )
        status = Status(project=self.name, clusters=self.clusters, pools=self.pools, services=self.services)
        parents = {name: use.parent for name, use in self.use.items() if use.parent}
        resources = Resources(status=status, use=self.use, parents=parents)
        return Look(summary=summary, resources=resources, jobs=Jobs(jobs=self.jobs), readings=self.readings)


def fill(server, trials=48):
    """`server` is a `TeamServer`. Its sampler leaves these projects alone for a few minutes."""
    server.set_workspace(WORKSPACE, budget=120)
    projects = [
        _Project("vision", "research").cluster("notebook", "A10G:1", 0, idle_hours=14).sweep(trials),
        _Project("pretraining", "research").cluster("trainer", "A100:8", 96),
        _Project("speech", "audio").cluster("finetune", "A100:8", 0, idle_hours=3),
        _Project("chat", "product").service("llm"),
    ]
    database = server.stored().database
    with database.write() as session:
        for project in projects:
            look, stored = project.look(), ensure_project(session, WORKSPACE, project.name)
            stored.committed = look.summary.spends[0].rate * 1.1
            row = session.merge(Snapshot(project_id=stored.id, state_version=0, claimed_until=time.time() + 230))
            store.write_look(session, row, look, look.readings)
    database.engine.dispose()
