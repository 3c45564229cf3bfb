"""The team server's manifests, before a real API server."""

from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.xdist_group("kubernetes")

MANIFESTS = Path(__file__).parents[3] / "deploy/kubernetes/server.yaml"


def test_they_are_valid_and_the_pod_is_restricted(kubernetes):
    service, servers = yaml.safe_load_all(MANIFESTS.read_text())
    namespace, strictly = kubernetes.namespace, {"dryRun": "All", "fieldValidation": "Strict"}
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    kubernetes.call("PATCH", f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": labels}})
    pod = servers["spec"]["template"]["spec"]
    pod = pod | {"volumes": [*pod["volumes"], {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    made = [
        kubernetes.call("POST", "services", service, **strictly),
        kubernetes.call("POST", f"/apis/apps/v1/namespaces/{namespace}/statefulsets", servers, **strictly),
        kubernetes.call("POST", "pods", {"metadata": {"name": "skyplan-0"}, "spec": pod}, **strictly),
    ]
    assert [each["kind"] for each in made] == ["Service", "StatefulSet", "Pod"]
