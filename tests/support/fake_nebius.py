"""Nebius's gRPC API on loopback. Requests and replies go through the SDK's own messages."""

import importlib
import json
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import grpc
from nebius.api.nebius.common.v1 import Operation

from .fake_api import Call, Drop, Refused, page_of, reply
from .rest_cloud import KEY, RestCloud

PROJECT = "project-e00test"
CODES = {400: "FAILED_PRECONDITION", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 409: "ALREADY_EXISTS"}
CODES |= {429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


class FakeNebius(RestCloud, grpc.GenericRpcHandler):
    kind = "nebius"
    key_variable = "NEBIUS_IAM_TOKEN"
    create_action = "CreateInstance"
    resources: ClassVar = {"cpus": 4}
    catalog = (
        "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Region,Price,SpotPrice\n"
        "cpu-d3_4vcpu-16gb,,,4,16,,us-central1,0.05,\n"
        "cpu-d3_4vcpu-16gb,,,4,16,,eu-north1,0.1,\n"
        "gpu-h100-sxm_1gpu-16vcpu-200gb,H100,1,16,200,,eu-north1,2.95,1.25\n"
    )

    def __init__(self):
        super().__init__()
        self._grpc = grpc.server(ThreadPoolExecutor(8), [self])
        self.url = f"http://127.0.0.1:{self._grpc.add_insecure_port('127.0.0.1:0')}"
        self.environment["NEBIUS_PROJECT_ID"] = PROJECT
        self._grpc.start()

    def close(self):
        self._grpc.stop(0).wait()
        super().close()

    def clear(self):
        super().clear()
        self.groups, self.rules, self.by_key, self.operations, self.sold_out = {}, {}, {}, {}, False
        subnet = {"metadata": {"id": "subnet-1", "parent_id": PROJECT}, "spec": {"network_id": "network-1"}}
        self.kinds = {
            "Instance": self.machines,
            "SecurityGroup": self.groups,
            "SecurityRule": self.rules,
            "Operation": self.operations,
            "Subnet": {"subnet-1": subnet},
            "Project": {PROJECT: {"metadata": {"id": PROJECT}, "spec": {"region": "eu-north1"}}},
        }

    def leftovers(self):
        return sorted([*self.machines, *self.groups, *self.rules])

    def add_stranger(self, name):
        metadata = {"id": name, "name": name, "parent_id": PROJECT}
        self.machines[name] = {"metadata": metadata, "status": {"state": "RUNNING"}}

    def no_capacity(self):
        return reply("Not enough resources", 429)

    def service(self, details):
        service, verb = details.method.strip("/").split("/")
        module, _, kind = service.removesuffix("Service").rpartition(".")
        package = importlib.import_module(f"nebius.api.{module}")
        action = f"{verb}{kind}{'s' * (verb == 'List')}"
        answer = {"List": f"{action}Response", "Get": "Container" if kind == "Project" else kind}.get(verb)

        def handle(raw, context):
            body = json.loads(
                getattr(package, f"{action}Request").FromString(raw).to_json(preserving_proto_field_name=True)
            )
            headers = {key.title(): value for key, value in details.invocation_metadata}
            call = Call(verb, kind, {}, headers, body, action, changes=not answer)
            try:
                response = self._through_hooks(call)
            except Drop:
                response = reply("the connection broke", 503)
            if response.status_code != 200:
                context.abort(grpc.StatusCode[CODES[response.status_code]], response.get_data(as_text=True))
            return (getattr(package, answer) if answer else Operation).from_json(response.data).SerializeToString()

        return grpc.unary_unary_rpc_method_handler(handle)

    def answer(self, call):
        if call.headers.get("Authorization") != f"Bearer {KEY}":
            return self.unauthorized()
        table, body = self.kinds[call.path], call.body
        if call.method == "List":
            items = [item for item in table.values() if item["metadata"]["parent_id"] == body["parent_id"]]
            page, token = page_of(items, body.get("page_token"), self.page_size)
            return {"items": page, "next_page_token": token or ""}
        if call.method == "Create":
            key = call.headers["X-Idempotency-Key"]
            if key not in self.by_key:
                self.by_key[key] = self._create(call.path, body)
            return self.by_key[key]
        if not (item := table.get(body["id"])):
            return reply("not found", 404)
        if call.method == "Get":
            return item
        if call.method == "Delete":
            if body["id"] in json.dumps([[*self.machines.values(), *self.rules.values()]]) and table is self.groups:
                return reply("the group is in use", 400)
            del table[body["id"]]
        else:
            item["status"]["state"] = {"Stop": "STOPPED", "Start": "RUNNING"}[call.method]
        return {"id": "done", "resource_id": body["id"], "status": {}}

    def _create(self, kind, item):
        metadata, number = item["metadata"], next(self.numbers)
        others = [(other["metadata"]["parent_id"], other["metadata"]["name"]) for other in self.kinds[kind].values()]
        if (metadata["parent_id"], metadata["name"]) in others:
            raise Refused(reply("the name is taken", 409))
        metadata |= {"id": f"{kind.lower()}-{number}", "created_at": "2026-01-01T00:00:00Z"}
        self.kinds[kind][metadata["id"]] = item
        operation = {"id": f"operation-{number}", "resource_id": metadata["id"]}
        if kind == "Instance":
            addresses = {key: {"address": "127.0.0.1/32"} for key in ("ip_address", "public_ip_address")}
            item["status"] = {"state": "STOPPED" if self.sold_out else "RUNNING", "network_interfaces": [addresses]}
            if self.sold_out:
                self.operations[operation["id"]] = operation | {"status": {"code": 8, "message": "no free H100"}}
                return operation
        return operation | {"status": {}}
