"""Finds contexts, and their credentials."""

import os
from pathlib import Path
from typing import Any

from skyplan.provider import Context, CredentialsError
from skyplan_schemas.errors import did_you_mean

from .api import Api
from .config import KubernetesConfig
from .sdk import sdk

IN_CLUSTER = "in-cluster"
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class Contexts:
    def __init__(self, config: KubernetesConfig, context: Context) -> None:
        self._config = config
        usual = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
        named = [context.path(config.kubeconfig)] if config.kubeconfig else [Path(p).expanduser() for p in usual if p]
        self._wanted = ", ".join(map(str, named))
        self._files = os.pathsep.join(str(path) for path in named if path.is_file())
        self._inside = not self._files and not config.kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ

    @property
    def exist(self) -> bool:
        return bool(self._files or self._inside)

    def _kubeconfig(self) -> Any:
        if not self._files:
            raise CredentialsError(
                f"there is no kubeconfig at {self._wanted}", "Get one from your cluster, or set `kubeconfig`."
            )
        merger = sdk("config.kube_config").KubeConfigMerger
        try:
            return merger(self._files).config
        except Exception as error:
            # The parser's own message would quote the file, which holds credentials.
            raise CredentialsError(f"{self._wanted} is not a valid kubeconfig ({type(error).__name__})") from None

    def current(self) -> str:
        if self._inside:
            return IN_CLUSTER
        if name := self._kubeconfig().safe_get("current-context"):
            return str(name)
        raise CredentialsError(f"{self._wanted} has no current context", "Set `context`.")

    def open(self, name: str) -> Api:
        credentials, loading = sdk("client").Configuration(), sdk("config")
        try:
            if self._inside:
                # Under any name, so that a state from elsewhere works here. The pin tells if it is another cluster.
                loading.load_incluster_config(credentials)
                namespace = _OWN_NAMESPACE.read_text().strip()
            else:
                kubeconfig = self._kubeconfig()
                names = [entry["name"] for entry in kubeconfig["contexts"].value]
                if name not in names:
                    hint = did_you_mean(name, names, f"It has: {', '.join(names) or 'none'}.")
                    raise CredentialsError(f'{self._wanted} has no context "{name}"', hint)
                loader = loading.kube_config.KubeConfigLoader(kubeconfig, name, config_base_path=None)
                loader.load_and_set(credentials)
                namespace = loader.current_context["context"].get("namespace")
        except (loading.ConfigException, OSError, ValueError, TypeError) as error:
            raise CredentialsError(f'cannot use the context "{name}": {error}', "Check it with kubectl.") from None
        server = (self._config.endpoint_url or credentials.host).rstrip("/")
        return Api(name, server, credentials, self._config.namespace or namespace or "default")
