"""What a valid spec means."""

import getpass

import pytest

import skyplan

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI"
WHOLE = """\
project: vision-${{ vars.stage }}
variables: {stage: null, nodes: 2}
providers:
  aws: {profile: ml, regions: [us-east-1, us-west-2]}
  lab:
    type: ssh
    user: ubuntu
    identity_file: ~/.ssh/lab
    hosts: [gpu1, {host: gpu2, port: 2222, accelerators: "A100:8"}]
ssh: {identity_file: ~/.ssh/vision, authorized_keys: [keys/team.pub], allowed_cidrs: [203.0.113.0/24], proxy_jump: gate}
backend: {url: "s3://bucket/skyplan"}
logs: {store: "s3://bucket/logs"}
policy: {max_hourly_cost: 120, max_nodes: 64, allowed_infra: [aws, lab], require_autostop: true}
defaults:
  resources: {autostop: 30m}
volumes:
  datasets: {infra: aws/us-east-1/us-east-1a, size: 500GB, prevent_destroy: true}
clusters:
  trainer:
    state: running
    num_nodes: ${{ vars.nodes }}
    resources: {infra: aws, accelerators: "A100:8", ports: [6006, {port: 8000, allowed_cidrs: [10.0.0.0/8]}]}
    volumes: {/data: datasets}
    workdir: .
    file_mounts: {~/.config/app: ./config}
    envs: {EPOCHS: 3, DB: "${{ clusters.db.internal_ip }}"}
    secrets: {HF_TOKEN: null}
    setup:
      - {name: deps, run: pip install -r requirements.txt, watch: [requirements.txt]}
      - {name: scratch, run: ./mount-scratch.sh, nodes: workers, every_boot: true}
    run: python train.py
    restart_on: ["**/*.py"]
    prevent_destroy: true
  db:
    task: tasks/db.sky.yaml
    resources: {infra: lab}
    readiness_probe: {path: /health, port: 8080}
  box:
    matrix: {who: [ada, grace]}
    ssh: {authorized_keys: ["keys/${{ matrix.who }}.pub"]}
outputs: {board: "http://${{ clusters.trainer.ip }}:6006"}
"""


def test_a_spec_with_every_block(workspace, load):
    for who in ("team", "ada", "grace"):
        workspace.write(f"{KEY} {who}\n", f"keys/{who}.pub")
    workspace.write("resources: {cloud: gcp, region: us-west1, cpus: 4+}\nrun: serve\n", "tasks/db.sky.yaml")
    desired = load(WHOLE, variables={"stage": "dev"})
    assert (desired.project, list(desired.clusters)) == ("vision-dev", ["trainer", "db", "box-ada", "box-grace"])
    assert (desired.declared, desired.refusals) == (["aws", "lab"], {})
    assert (desired.providers["aws"].type, desired.providers["lab"].type) == ("aws", "ssh")
    assert (desired.volumes["datasets"].zone, desired.volumes["datasets"].size) == ("us-east-1a", 500)
    trainer, db, ada = (desired.clusters[name] for name in ("trainer", "db", "box-ada"))
    assert (trainer.num_nodes, trainer.depends_on, trainer.secrets) == (2, ["db"], ["HF_TOKEN"])
    assert (trainer.envs["EPOCHS"], trainer.logs_store) == ("3", "s3://bucket/logs")
    assert [(port.port, *port.allowed_cidrs) for port in trainer.open_ports(0)] == [
        ("22", "203.0.113.0/24"),
        ("6006", "0.0.0.0/0"),
        ("8000", "10.0.0.0/8"),
    ]
    (machine,) = db.resources
    assert (db.run, machine.provider, machine.region, machine.cpus) == ("serve", "lab", None, "4+")
    assert machine.autostop.idle_minutes == 30
    assert (ada.ssh.authorized_keys, ada.ssh.proxy_jump) == ([f"{KEY} ada", f"{KEY} team"], "gate")
    assert desired.outputs == {"board": "http://${{ clusters.trainer.ip }}:6006"}


def test_the_spec_is_found_by_either_name_or_by_path(workspace):
    text = "project: p\nclusters: {a: {workdir: src}}\n"
    workspace.write(text, "skyplan.yml")
    assert '"p" has 1 cluster' in workspace.run("validate").out
    assert '"other"' in workspace.run("validate", "--project", "other").out
    workspace.write(text)
    assert "both" in workspace.run("validate", status=1).err
    project = skyplan.load(workspace.write(text, "deep/er.yaml"))
    assert project.folder / project.desired.clusters["a"].workdir == workspace.folder / "deep/src"


def test_var_beats_a_var_file_which_beats_the_default(workspace, box):
    workspace.write("b: file\nc: file\n", "vars.yaml")
    body = '{run: "${{ vars.a }} ${{vars.b}} ${{ vars.c }}", resources: {ports: "${{ vars.ports }}"}}'
    top = "variables: {a: default, b: default, c: null, ports: [1]}"
    request = box(body, top, var_files=["vars.yaml"], variables={"c": "010", "ports": "[80, 443]"})
    assert (request.run, [port.port for port in request.resources[0].ports]) == ("default file 010", ["80", "443"])


def test_mappings_merge_lists_replace_and_null_removes(workspace, box, monkeypatch):
    monkeypatch.setenv("LATE", "from the environment")
    top = """defaults:
      run: default
      workdir: a
      envs: {A: default, B: default, C: default, LATE: default}
      resources: {ports: [1, 2], labels: {x: default, y: default}, accelerators: {V100: 1}, autostop: 5}"""
    workspace.write("run: task\nenvs: {B: task, C: task}\nresources: {ports: [3], labels: {z: task}}", "task.yaml")
    own = "resources: {labels: {y: null}, accelerators: {A100: 8}, autostop: null}"
    request = box(f"{{task: task.yaml, workdir: null, envs: {{C: own, LATE: null}}, {own}}}", top)
    (machine,) = request.resources
    assert (request.run, request.workdir, machine.autostop, machine.accelerators) == ("task", None, None, "A100:8")
    assert request.envs == {"A": "default", "B": "task", "C": "own", "LATE": "from the environment"}
    assert (machine.labels, [port.port for port in machine.ports]) == ({"x": "default", "z": "task"}, ["3"])


def test_a_matrix_names_clusters_by_value(load):
    def names(matrix):
        desired = load(f"project: p\nclusters:\n  t: {{matrix: {matrix}}}\n  after: {{depends_on: t}}")
        return desired.clusters["after"].depends_on

    assert names("{py: [3.10, 3.9], gpu: ['A100:8']}") == ["t-A100-8-3.10", "t-A100-8-3.9"]
    assert names("{gpu: ['A100:8'], py: [3.9, 3.10]}") == ["t-A100-8-3.10", "t-A100-8-3.9"]


@pytest.mark.parametrize(
    ("infra", "place"),
    [
        ("aws", ("aws", None, None)),
        ("AWS/us-east-1/us-east-1a", ("aws", "us-east-1", "us-east-1a")),
        ("'aws/*/us-east-1a'", ("aws", None, "us-east-1a")),
        ("k8s/arn:aws:eks:us-east-1:1:cluster/ml", ("kubernetes", "arn:aws:eks:us-east-1:1:cluster/ml", None)),
        ("ssh/lab", ("lab", None, None)),
        ("vsphere", ("vsphere", None, None)),
        ("null", (None, None, None)),
    ],
)
def test_infra(box, infra, place):
    (machine,) = box(f"\n    resources:\n      infra: {infra}", "providers: {lab: {type: ssh, hosts: [a]}}").resources
    assert (machine.provider, machine.region, machine.zone) == place


def test_local_is_used_only_by_name(workspace):
    workspace.spec({"providers": {"local": None}}, box={})
    assert "names no `infra`" in workspace.run("plan", status=1).err


def test_only_expressions_are_filled_in(box, monkeypatch):
    monkeypatch.setenv("WHO", "${{ vars.x }}")
    request = box("{run: 'echo $X ${X} ${{ env.WHO }} $${{ literal }}', envs: {X: 1}}")
    assert request.run == "echo $X ${X} ${{ vars.x }} ${{ literal }}"


@pytest.mark.parametrize("text", ["3.10", "010", "no", "18:00", "012345670123", "1e3", "0x10", "True", "2026-01-02"])
def test_text_stays_as_typed(load, text):
    body = f"envs:\n  A: {text}\n  B: ${{{{ vars.v }}}}\nresources:\n  labels:\n    l: {text}\nrun: {text}"
    spec = f"project: p\nvariables:\n  v: {text}\nclusters:\n  a:\n" + "".join(f"    {x}\n" for x in body.split("\n"))
    request = load(spec).clusters["a"]
    assert [*request.envs.values(), request.resources[0].labels["l"], request.run] == [text] * 4


def test_anchors_and_merge_keys(load):
    clusters = load("project: p\nclusters:\n  a: &a {num_nodes: 2, run: x}\n  b: {run: y, <<: *a}\n  c: *a").clusters
    assert (clusters["b"].num_nodes, clusters["b"].run, clusters["c"]) == (2, "y", clusters["a"])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("{accelerators: a100}", "{accelerators: {A100: 1}}"),
        ("{gpus: 'A100:1'}", "{accelerators: A100}"),
        ("{memory: 8 GB}", "{memory: 8192Mi}"),
        ("{disk_size: 1TB}", "{disk_size: 1024}"),
        ("{use_spot: Yes}", "{use_spot: true}"),
        ("{cloud: AWS, region: r, zone: z}", "{infra: aws/r/z}"),
        ("{ports: '443,80'}", "{ports: [80, {port: 443}]}"),
        ("{autostop: 1h}", "{autostop: {idle_minutes: 60}}"),
        ("{local_disk: 1TB+}", "{local_disk: 'NVMe:1024+'}"),
        (
            "{cpus: 2, any_of: [{infra: aws}, {infra: gcp}]}",
            "{any_of: [{infra: gcp, cpus: 2.0}, {cloud: aws, cpus: 2}]}",
        ),
    ],
)
def test_spellings_of_one_value_are_one_request(box, one, other):
    assert box(f"{{resources: {one}}}") == box(f"{{resources: {other}}}") != box("{}")


def test_an_env_named_like_a_credential_is_a_secret(box):
    request = box("{envs: {HF_TOKEN: hunter2, WANDB_API_KEY: null, DB_PASSWORD: hunter2, MAX_TOKENS: 5}}")
    assert (request.secrets, request.envs) == (["DB_PASSWORD", "HF_TOKEN", "WANDB_API_KEY"], {"MAX_TOKENS": "5"})
    assert "hunter2" not in request.model_dump_json()


@pytest.mark.parametrize(
    "block",
    [
        "aws: {endpoint_url: 'http://x', regions: [r], use_internal_ips: true, subnet_ids: [subnet-1]}",
        "gcp: {endpoint_url: 'http://127.0.0.1:1', regions: [r], use_internal_ips: true}",
        "azure: {endpoint_url: 'http://127.0.0.1:1', regions: [r], use_internal_ips: true}",
        "k8s: {kubeconfig: k, context: c, namespace: n, regions: [c]}",
        "slurm: {host: h, port: 22, user: u, identity_file: i, partition: p}",
        "runpod: {endpoint_url: 'http://127.0.0.1:1', regions: [r]}",
        "aws:",
    ],
)
def test_each_provider_takes_its_keys(load, block):
    (entry,) = load(f"project: p\nproviders:\n  {block}\nclusters: {{}}").providers.values()
    assert entry.type == block.partition(":")[0].replace("k8s", "kubernetes")


def test_a_volume_with_nothing_under_it_is_still_wanted(load):
    assert list(load("project: p\nvolumes:\n  data:\nclusters: {}").volumes) == ["data"]


def test_a_bare_task_names_its_cluster_and_project(workspace, load):
    desired = load("workdir: src\n", "tasks/train.sky.yaml")
    assert (list(desired.clusters), desired.project) == (["train"], f"{getpass.getuser()}-train")
    # From the current folder, and stored from the file's.
    assert desired.clusters["train"].workdir == "../src"
    assert list(load("name: My Job\nrun: x\n", "tasks/train.sky.yaml").clusters) == ["My-Job"]


def test_the_plan_warns_when_the_file_was_applied_as_another_project(workspace):
    workspace.write("resources: {infra: local}\n", "job.yaml")
    workspace.run("apply", "-y", "-f", "job.yaml")
    warnings = workspace.plan("-f", "job.yaml", "--project", "other")["warnings"]
    assert "other-project" in [warning["code"] for warning in warnings]
