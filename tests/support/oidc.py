"""npm's oidc-provider, on loopback. Its page has an input `login` and a button "Sign in"."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

SECRET = "the-client-secret"


@contextmanager
def oidc_provider():
    """Gives the flags for a `TeamServer` that starts inside it. The login `ada` is the user ada@example.com."""
    folder = Path(os.environ.get("SKYPLAN_TEST_TOOLS", "/nonexistent")) / "oidc"
    if not (folder.is_dir() and shutil.which("node")):
        pytest.skip("oidc-provider is not in SKYPLAN_TEST_TOOLS: run .ci/setup.d/oidc.sh")
    command = ["node", Path(__file__).with_name("oidc_provider.mjs"), folder, SECRET]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process, pytest.MonkeyPatch.context() as patch:
        try:
            issuer = next(line.strip() for line in process.stdout if line.startswith("http"))
            patch.setenv("SKYPLAN_OIDC_CLIENT_SECRET", SECRET)
            yield "--oidc-issuer", issuer, "--oidc-client-id", "skyplan"
        finally:
            process.kill()
