"""A workspace's admin may give it accounts, and may not reach into the server's machine."""

import json

KUBECONFIG = "clusters: [{name: a, cluster: {server: 'https://a.example'}}]\nusers: [{name: a, user: %s}]"
HARMLESS = [
    ("variable", "AWS_SECRET_ACCESS_KEY", "x"),
    ("variable", "LAMBDA_API_KEY", "x"),
    ("file", ".aws/credentials", "[default]\naws_access_key_id = x\naws_secret_access_key = y"),
    ("file", ".kube/config", KUBECONFIG % "{token: x}"),
    ("file", ".config/gcloud/key.json", json.dumps({"type": "service_account"})),
    ("file", ".oci/config", "[DEFAULT]\nkey_file = ~/.oci/key.pem"),
    ("file", ".ssh/id_pool", "x"),
]
VARIABLES = "PATH LD_PRELOAD PYTHONPATH SKYPLAN_CATALOG KUBECONFIG AWS_ENDPOINT_URL AWS_CONTAINER_CREDENTIALS_FULL_URI"
POWERFUL = [
    *(("variable", name, "x") for name in VARIABLES.split()),
    ("file", ".aws/config", "[default]\nCredential_Process = true"),
    ("file", ".aws/config", "[default]\ncredential_source = Ec2InstanceMetadata"),
    ("file", ".kube/config", KUBECONFIG % "{exec: {command: 'true'}}"),
    ("file", ".kube/config", KUBECONFIG % "{tokenFile: /token}"),
    ("file", ".config/gcloud/key.json", json.dumps({"type": "external_account"})),
    ("file", ".oci/config", "[DEFAULT]\nkey_file = /key.pem"),
    ("file", ".ssh/config", "ProxyCommand true"),
    ("file", ".profile", "true"),
]
PROVIDERS = [
    {"type": "Local"},
    {"type": "aws", "endpoint_url": "http://127.0.0.1:9"},
    {"type": "k8s", "kubeconfig": "~/.kube/../.ssh/id_pool"},
    {"type": "ssh", "hosts": ["a"], "ssh_config": ".ssh/id_pool"},
    {"type": "ssh", "hosts": [{"host": "a", "identity_file": "/key"}]},
    {"type": "slurm", "host": "a;true"},
]


def test_only_a_server_admin_sets_what_could_run_a_program_or_read_a_file(demo):
    owner, root = demo.client("ada", "admin"), demo.client("root", "admin", None)
    root.base = owner.base

    def set_secret(client, kind, name, value, status=204):
        client.request("PUT", "secrets", status, json={"kind": kind, "name": name, "value": value})

    def set_providers(client, providers, status=200):
        client.request("PUT", "settings", status, json={"settings": {"providers": providers}})

    for secret in HARMLESS:
        set_secret(owner, *secret)
    for secret in POWERFUL:
        set_secret(owner, *secret, status=403)
        set_secret(root, *secret)
    for path in ("../key", "/key", ".aws/../../key"):
        set_secret(root, "file", path, "x", status=400)

    pool = {"type": "ssh", "hosts": ["gpu[01-08]"], "identity_file": "~/.ssh/id_pool"}
    for provider in PROVIDERS:
        set_providers(owner, {"new": provider}, status=403)
        set_providers(root, {"new": provider})
        set_providers(owner, {"new": provider, "aws": {}, "pool": pool})
    set_providers(root, {"awz": {}}, status=400)
