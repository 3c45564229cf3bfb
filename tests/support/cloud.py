"""moto over HTTP, behind a layer that adds what EC2 does and moto does not, and faults on request."""

import functools
import io
import json
import logging
import os
import re
import socket
import threading
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl
from xml.etree import ElementTree

os.environ["MOTO_AMIS_PATH"] = str(Path(__file__).with_name("amis.json"))
os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "true"

import boto3
from botocore.config import Config
from moto.backends import get_backend
from moto.core import DEFAULT_ACCOUNT_ID, responses
from moto.moto_api._internal.models import moto_api_backend
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.test import run_wsgi_app
from werkzeug.wrappers import Request, Response

from . import quick_botocore  # noqa: F401
from .aws_roles import NodeRoles
from .ec2_gaps import Gaps, refusal

# moto lists every method of a service's class at each request, which is a ninth of its time.
responses.method_names_from_class = functools.cache(responses.method_names_from_class)

IMAGE, OTHER_IMAGE = "ami-12c6146b", "ami-0b2b2b2b"
MACHINE = {"infra": "aws", "instance_type": "t3.micro", "image_id": IMAGE}
ADMIN_KEY = "AKIAADMINISTRATOR000"
_NOT_TERMINATED = ["pending", "running", "shutting-down", "stopping", "stopped"]


@dataclass
class Call:
    service: str
    region: str
    action: str
    params: dict
    key: str = ""
    role: str | None = None
    """The role of the node that made the call, if a node did."""

    @property
    def changes(self):
        return not self.action.startswith(("Describe", "Get", "List", "GET", "HEAD"))

    @property
    def instance_ids(self):
        return [value for key, value in self.params.items() if key.startswith("InstanceId")]


class Drop(Exception):
    """Raised by a hook: close the connection with no reply."""


class Cloud:
    """Hooks in `before` get a Call, and may return a reply in moto's place. Those in `after` also get its reply."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = DomainDispatcherApplication(create_backend_app)
        # moto is not safe for threads.
        self._serial = threading.RLock()
        self._terminating = threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        # Each session parses the models of its services again.
        self._session, self._clients = boto3.Session(ADMIN_KEY, "testing"), {}
        self._making = threading.Lock()
        self.reset()

    def reset(self):
        self.before, self.after, self.calls = [], [], []
        self._iam_used = self._addresses_used = False
        self.hidden = set()
        """Instance ids that listings leave out, and that other calls do not know."""
        self._replies, self._long_terminated = {}, set()
        self.roles, self.gaps = NodeRoles(self), Gaps(self)
        with self._serial:
            moto_api_backend.reset()

    def close(self):
        self._server.shutdown()

    def client(self, service="ec2", region="us-east-1"):
        """For the test itself: it passes by the hooks, and is not counted."""
        with self._making:
            if (service, region) not in self._clients:
                self._clients[service, region] = self._session.client(
                    service, region, endpoint_url=self.url, config=Config(retries={"total_max_attempts": 1})
                )
        return self._clients[service, region]

    def instances(self, region="us-east-1", only=()):
        """moto takes seconds to list a hundred, so ask for `only` those that matter."""
        chosen = [{"Name": "instance-state-name", "Values": _NOT_TERMINATED}]
        chosen += [{"Name": "instance-id", "Values": list(only)}] if only else []
        reservations = self.client("ec2", region).describe_instances(Filters=chosen)["Reservations"]
        return {i["InstanceId"]: i for r in reservations for i in r["Instances"]}

    def let_an_hour_pass(self, region="us-east-1"):
        """EC2 lists a terminated machine for a while only. Those that were terminated at the last such call go.

        moto lists them for ever, which makes each round of a long test slower than the one before.
        """
        with self._serial:
            ec2 = get_backend("ec2")[DEFAULT_ACCOUNT_ID][region]
            for name, reservation in list(ec2.reservations.items()):
                if all(instance.id in self._long_terminated for instance in reservation.instances):
                    del ec2.reservations[name]
                    for instance in reservation.instances:
                        ec2.tags.pop(instance.id, None)
            self._long_terminated = {instance.id for instance in ec2.all_instances() if instance.state == "terminated"}

    def leftovers(self, region="us-east-1"):
        ec2 = self.client("ec2", region)
        return sorted(
            [
                *self.instances(region),
                *(volume["VolumeId"] for volume in ec2.describe_volumes()["Volumes"]),
                *(
                    g["GroupId"]
                    for g in ec2.describe_security_groups()["SecurityGroups"]
                    if g["GroupName"] != "default"
                ),
                *(key["KeyName"] for key in ec2.describe_key_pairs()["KeyPairs"]),
                *(address["AllocationId"] for address in ec2.describe_addresses()["Addresses"]),
                *(f"placement group {name}" for at, name in self.gaps.placement_groups if at == region),
                *(name for name in self._iam_leftovers() if name.endswith(region)),
            ]
        )

    def _iam_leftovers(self):
        # Loading moto's IAM is slow, and most tests never use it.
        if not self._iam_used:
            return []
        iam = self.client("iam")
        return [item["Arn"] for item in iam.list_roles()["Roles"] + iam.list_instance_profiles()["InstanceProfiles"]]

    def on_loopback(self, sshd, count):
        """A provider's block for a subnet whose first machines get addresses on which an sshd listens."""
        ec2 = self.client()
        vpc = ec2.create_vpc(CidrBlock="127.0.0.0/16")["Vpc"]["VpcId"]
        subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="127.0.10.0/24", AvailabilityZone="us-east-1a")["Subnet"]
        for index in range(count):
            sshd.add(f"127.0.10.{4 + index}")
        return {"type": "aws", "subnet_ids": [subnet["SubnetId"]], "use_internal_ips": True, "ssh_port": sshd.port}

    def changing_calls(self):
        return [call.action for call in self.calls if call.changes]

    def _serve(self, environ, start_response):
        request = Request(environ)
        body = request.get_data()
        if request.path.startswith("/latest/") and "Authorization" not in request.headers:
            return self.roles.metadata(request)(environ, start_response)
        scope = re.search(r"Credential=([^/]+)/[^/]+/([^/]+)/([^/]+)/", request.headers.get("Authorization", ""))
        key, region, service = scope.groups() if scope else ("", "", "")
        params = dict(parse_qsl(body.decode())) if service in ("ec2", "sts", "iam") else {"path": request.path}
        params = json.loads(body) if service == "ssm" else params
        target = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
        call = Call(service, region, params.get("Action") or target or request.method, params, key)
        self._iam_used |= service == "iam"
        self._addresses_used |= call.action == "AllocateAddress"
        try:
            if key == ADMIN_KEY:
                reply = self._forward(environ, body)
            else:
                reply = self._as_iam_would(call, request) or self._answer(call, environ, body)
        except Drop:
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            reply = Response()
        return reply(environ, start_response)

    def _as_iam_would(self, call, request):
        """Nodes' calls alone are judged."""
        if call.key not in self.roles.keys:
            return None
        call.role = self.roles.keys[call.key].role
        if not self.roles.signed_well(call.key, request, call):
            return refusal("SignatureDoesNotMatch", 403)
        if not self.roles.permitted(call):
            return refusal("UnauthorizedOperation", 403)
        return self.roles.assume(call) if call.action == "AssumeRole" else None

    def _forward(self, environ, body):
        with self._serial:
            chunks, status, headers = run_wsgi_app(
                self._moto, {**environ, "wsgi.input": io.BytesIO(body)}, buffered=True
            )
            length = headers.get("Content-Length")
            reply = Response(b"".join(chunks), status, headers)
        if length and environ["REQUEST_METHOD"] == "HEAD":
            reply.headers["Content-Length"] = length
        return reply

    def _answer(self, call, environ, body):
        self.calls.append(call)
        for hook in list(self.before):
            if (reply := hook(call)) is not None:
                return reply
        reply = self._as_ec2_would(call) or self.gaps.answer(call) or self._once(call, environ, body)
        self.gaps.note(call, reply)
        if call.action in ("DescribeInstances", "StartInstances", "StopInstances") and self._addresses_used:
            reply = self._with_elastic_addresses(call, reply)
        if call.action == "DescribeInstances" and self.hidden:
            reply = self._without_hidden(reply)
        for hook in list(self.after):
            reply = hook(call, reply) or reply
        return reply

    def _once(self, call, environ, body):
        """EC2 answers a token that it has seen with the first reply, and only for the same request."""
        if call.action == "TerminateInstances":
            return self._terminate(call)
        if call.action not in ("RunInstances", "CreateVolume"):
            return self._forward(environ, body)
        with self._serial:
            token = call.region, call.params["ClientToken"]
            if token in self._replies:
                params, data = self._replies[token]
                return Response(data) if params == call.params else refusal("IdempotentParameterMismatch")
            reply = self._forward(environ, body)
            if reply.status_code == 200:
                self._replies[token] = call.params, reply.get_data()
            return reply

    def _terminate(self, call):
        """moto fails on a machine that is already terminated, and EC2 does not."""
        with self._terminating:
            if alive := sorted(self.instances(call.region, call.instance_ids).keys() & set(call.instance_ids)):
                self.client("ec2", call.region).terminate_instances(InstanceIds=alive)
        return Response("<TerminateInstancesResponse><instancesSet/></TerminateInstancesResponse>")

    def _as_ec2_would(self, call):
        if self.hidden & set(call.instance_ids):
            return refusal("InvalidInstanceID.NotFound")
        if call.action in ("StartInstances", "StopInstances", "ModifyInstanceAttribute"):
            alive = self.instances(call.region, call.instance_ids)
            for instance in map(alive.get, call.instance_ids):
                if instance is None or ("InstanceType.Value" in call.params and instance["State"]["Name"] != "stopped"):
                    return refusal("IncorrectInstanceState")
                if call.action == "StopInstances" and instance.get("InstanceLifecycle") == "spot":
                    return refusal("UnsupportedOperation")
        if call.action == "DeleteSecurityGroup":
            interfaces = [n for i in self.instances(call.region).values() for n in i["NetworkInterfaces"]]
            used = {group["GroupId"] for interface in interfaces for group in interface["Groups"]}
            return refusal("DependencyViolation") if call.params.get("GroupId") in used else None
        if call.action in ("AttachVolume", "DeleteVolume"):
            chosen = [{"Name": "volume-id", "Values": [call.params["VolumeId"]]}]
            for volume in self.client("ec2", call.region).describe_volumes(Filters=chosen)["Volumes"]:
                if volume["Attachments"]:
                    return refusal("VolumeInUse")
                machine = self.instances(call.region).get(call.params.get("InstanceId"))
                if machine and machine["Placement"]["AvailabilityZone"] != volume["AvailabilityZone"]:
                    return refusal("InvalidVolume.ZoneMismatch")
        if call.action == "ModifyVolume" and "Size" in call.params:
            (volume,) = self.client("ec2", call.region).describe_volumes(VolumeIds=[call.params["VolumeId"]])["Volumes"]
            return refusal("InvalidParameterValue") if int(call.params["Size"]) < volume["Size"] else None
        return None

    def _with_elastic_addresses(self, call, reply):
        """An Elastic IP stays through a stop, and EC2 says that any other public address is Amazon's."""
        ec2 = self.client("ec2", call.region)
        addresses = ec2.describe_addresses()["Addresses"]
        for address in addresses:
            if address.get("InstanceId") in call.instance_ids:
                ec2.disassociate_address(AssociationId=address["AssociationId"])
                ec2.associate_address(AllocationId=address["AllocationId"], InstanceId=address["InstanceId"])
        elastic = {address["PublicIp"] for address in addresses if address.get("AssociationId")}
        root = ElementTree.fromstring(reply.get_data())
        for instance in root.iterfind(".//{*}instancesSet/{*}item"):
            for owner in instance.iterfind(".//{*}ipOwnerId"):
                owner.text = owner.text if instance.findtext("{*}ipAddress") in elastic else "amazon"
        return Response(ElementTree.tostring(root), reply.status)

    def _without_hidden(self, reply):
        root = ElementTree.fromstring(reply.get_data())
        for instances in root.iterfind(".//{*}instancesSet"):
            for instance in list(instances):
                if instance.findtext("{*}instanceId") in self.hidden:
                    instances.remove(instance)
        return Response(ElementTree.tostring(root), reply.status)
