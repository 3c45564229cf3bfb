"""Kills a controller before or after one of the calls by which it changes something."""

import functools
import os
import signal

from skyplan.kinds.cluster.runner import Runner
from skyplan.provider.registry import provider_class
from skyplan.results.library import Library

CALLS = ("prepare", "create", "submit", "seal", "terminate", "release")


def _die_at(provider, call, side):
    def fused(*args, **keywords):
        if side == "after":
            method(*args, **keywords)
        os.kill(os.getpid(), signal.SIGKILL)

    owner = {"submit": Runner, "seal": Library}.get(call) or provider_class(provider)
    method = getattr(owner, call)
    setattr(owner, call, fused)


def kill_at_each_call(workspace, check, provider="local", calls=CALLS):
    """Each controller takes up the work of the one before. `check` is called after each has died."""
    for call in calls:
        for side in ("before", "after"):
            prelude = functools.partial(_die_at, provider, call, side)
            killed = workspace.start("reconcile", "--interval", "0.2s", prelude=prelude).wait()
            assert killed.status == -signal.SIGKILL, (call, side, killed)
            check()


def local_machines(home):
    return sorted(home.glob(".local/share/skyplan/local/**/home"))
