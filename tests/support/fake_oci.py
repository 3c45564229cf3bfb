"""OCI's compute, network and identity APIs on loopback. Replies may hold only what the SDK's models have."""

import json
from typing import ClassVar

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from oci.core import models

from .fake_api import Violation, page_of, reply
from .rest_cloud import RestCloud, route

TENANCY = "ocid1.tenancy.oc1..test"
KEY_ID = f"{TENANCY}/ocid1.user.oc1..test/{':'.join(['ab'] * 16)}"
ROOT = "/20160918"


def refusal(status, code, message):
    return reply({"code": code, "message": message}, status)


def fitted(kind, item):
    if unknown := item.keys() - set(getattr(models, kind)().attribute_map.values()):
        raise Violation(f"{kind} has no {unknown}")
    return item


class FakeOci(RestCloud):
    kind = "oci"
    create_action = "launch"
    resources: ClassVar = {"cpus": 4}
    catalog = (
        "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone\n"
        "VM.Standard.E4.Flex$_4_16,,,4,16,,0.05,,uk-london-1,UK-LONDON-1-AD-1\n"
        "VM.Standard.E4.Flex$_4_16,,,4,16,,0.07,0.035,us-phoenix-1,PHX-AD-1\n"
        "VM.GPU3.1,V100,1,12,90,,2.95,,us-phoenix-1,PHX-AD-1\n"
    )

    def __init__(self):
        super().__init__()
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        self._pem = rsa.generate_private_key(65537, 1024).private_bytes(*form)

    def bench(self, home, ssh_key):
        (folder := home / ".oci").mkdir()
        (folder / "key.pem").write_bytes(self._pem + b"OCI_API_KEY\n")
        settings = dict(zip(("tenancy", "user", "fingerprint"), KEY_ID.split("/"), strict=True))
        settings |= {"region": "us-phoenix-1", "key_file": folder / "key.pem"}
        (folder / "config").write_text("[DEFAULT]\n" + "".join(f"{key}={value}\n" for key, value in settings.items()))
        return super().bench(home, ssh_key)

    def clear(self):
        super().clear()
        self.ended, self.by_token, self.parts, self.disks = {}, {}, {}, set()
        self.volumes, self.attachments = {}, {}

    def holders(self):
        return [item["instanceId"] for item in self.attachments.values()]

    def leftovers(self):
        return sorted([*self.machines, *self.parts, *self.disks, *self.volumes])

    def authorized(self, call):
        return f'keyId="{KEY_ID}"' in call.headers.get("Authorization", "")

    def unauthorized(self):
        return refusal(401, "NotAuthenticated", "The required information was not provided")

    def no_capacity(self):
        return refusal(500, "InternalError", "Out of host capacity.")

    def add_stranger(self, name):
        self._add(name, {"displayName": name, "availabilityDomain": "Uocm:PHX-AD-1", "shape": "VM.Standard2.1"})

    def _add(self, id, fields):
        fields |= {"id": id, "lifecycleState": "RUNNING", "timeCreated": "2026-01-01T00:00:00.000Z"}
        self.machines[id] = fitted("Instance", fields)

    def _page(self, call, items):
        page, token = page_of(items, call.query.get("page"), self.page_size)
        return reply(page, headers={"opc-next-page": token} if token else {})

    @route(f"GET {ROOT}/availabilityDomains")
    def domains(self, call):
        return [{"name": "Uocm:PHX-AD-1"}]

    @route(f"GET {ROOT}/tenancies/{{id}}/regionSubscriptions")
    def regions(self, call, id):
        return [{"regionName": "us-phoenix-1", "status": "READY"}]

    @route(f"GET {ROOT}/{{kinds}}")
    def list_all(self, call, kinds):
        if kinds == "instances":
            return self._page(call, [*self.ended.values(), *self.machines.values()])
        if kinds == "vnicAttachments":
            cards = [{"instanceId": id, "vnicId": id, "lifecycleState": "ATTACHED"} for id in self.machines]
            return self._page(call, [fitted("VnicAttachment", card) for card in cards])
        if kinds in ("volumes", "volumeAttachments"):
            return self._page(call, list((self.volumes if kinds == "volumes" else self.attachments).values()))
        if kinds == "images":
            return [fitted("Image", {"id": "image-1", "operatingSystem": call.query["operatingSystem"]})]
        parts = [part for id, part in self.parts.items() if id.startswith(kinds)]
        return self._page(call, [part for part in parts if part.get("vcnId") == call.query.get("vcnId")])

    @route(f"GET {ROOT}/vnics/{{id}}")
    def vnic(self, call, id):
        return fitted("Vnic", {"id": id, "isPrimary": True, "publicIp": "127.0.0.1", "privateIp": "127.0.0.1"})

    @route(f"POST {ROOT}/instances")
    def launch(self, call):
        if not (id := self.by_token.get(token := call.headers["opc-retry-token"])):
            id = self.by_token[token] = f"instance-{next(self.numbers)}"
            fields = json.loads(json.dumps(call.body))
            fields["extendedMetadata"] = {"subnet": self.parts[fields.pop("createVnicDetails")["subnetId"]]["id"]}
            if size := fields.get("shapeConfig"):
                size["vcpus"] = int(size["ocpus"] * 2)
            self._add(id, fields)
            self.disks.add(f"disk-of-{id}")
        return self.machines[id]

    @route(f"GET {ROOT}/instances/{{id}}")
    def get_instance(self, call, id):
        return self.machines.get(id) or self.ended[id]

    @route(f"PUT {ROOT}/instances/{{id}}")
    def update_instance(self, call, id):
        self.machines[id] |= call.body
        return self.machines[id]

    @route(f"POST {ROOT}/instances/{{id}}")
    def act(self, call, id):
        self.machines[id]["lifecycleState"] = {"SOFTSTOP": "STOPPED", "START": "RUNNING"}[call.query["action"]]
        return self.machines[id]

    @route(f"DELETE {ROOT}/instances/{{id}}")
    def terminate(self, call, id):
        if id not in self.machines:
            return refusal(404, "NotAuthorizedOrNotFound", "not found")
        self.attachments = {key: item for key, item in self.attachments.items() if item["instanceId"] != id}
        self.ended[id] = self.machines.pop(id) | {"lifecycleState": "TERMINATED"}
        if call.query["preserveBootVolume"].lower() == "false":
            self.disks.remove(f"disk-of-{id}")
        return reply(status=204)

    @route(f"POST {ROOT}/{{kinds}}")
    def create_part(self, call, kinds):
        id = f"{kinds}-{next(self.numbers)}"
        part = call.body | {"id": id, "lifecycleState": "AVAILABLE"}
        if kinds == "vcns":
            part |= {"defaultRouteTableId": f"routes-{id}", "defaultSecurityListId": f"rules-{id}"}
            self.parts |= {f"routes-{id}": {}, f"rules-{id}": {}}
        self.parts[id] = fitted(kinds[0].upper() + kinds[1:-1], part)
        return part

    @route(f"PUT {ROOT}/{{kinds}}/{{id}}")
    def update_part(self, call, kinds, id):
        self.parts[id] |= call.body
        return self.parts[id]

    @route(f"DELETE {ROOT}/{{kinds}}/{{id}}")
    def delete_part(self, call, kinds, id):
        others = [part for key, part in (self.parts | self.machines).items() if key != id]
        if f'"{id}"' in json.dumps(others):
            return refusal(409, "Conflict", f"{id} is in use")
        self.parts = {key: part for key, part in self.parts.items() if not key.endswith(id)}
        return reply(status=204)

    @route(f"POST {ROOT}/volumes")
    def create_volume(self, call):
        id = self.by_token.setdefault(call.headers["opc-retry-token"], f"volume-{next(self.numbers)}")
        return self.volumes.setdefault(id, fitted("Volume", call.body | {"id": id, "lifecycleState": "AVAILABLE"}))

    @route(f"GET {ROOT}/volumes/{{id}}")
    def get_volume(self, call, id):
        return self.volumes.get(id) or refusal(404, "NotAuthorizedOrNotFound", "not found")

    @route(f"PUT {ROOT}/volumes/{{id}}")
    def update_volume(self, call, id):
        self.volumes[id] |= call.body
        return self.volumes[id]

    @route(f"DELETE {ROOT}/volumes/{{id}}")
    def delete_volume(self, call, id):
        if id in self.attachments:
            return refusal(409, "Conflict", "it is attached")
        del self.volumes[id]
        return reply(status=204)

    @route(f"POST {ROOT}/volumeAttachments")
    def attach(self, call):
        id, item = call.body["volumeId"], dict(call.body)
        item |= {"id": id, "attachmentType": item.pop("type"), "lifecycleState": "ATTACHED"}
        self.attachments[id] = fitted("ParavirtualizedVolumeAttachment", item)
        return item

    @route(f"DELETE {ROOT}/volumeAttachments/{{id}}")
    def detach(self, call, id):
        del self.attachments[id]
        return reply(status=204)
