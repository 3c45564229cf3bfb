from typing import ClassVar

from ..fake_api import reply
from ..rest_cloud import KEY, RestCloud, route

SIZE = {"memory_in_gb": 120, "storage_in_gb": 500, "vcpus": 14, "num_gpus": 1, "gpu_type": "A100_80G"}
SIZE |= {"vram_per_gpu_in_gb": 80, "interconnect": "pcie", "os_options": ["ubuntu22.04", "ubuntu22.04_shade_os"]}


class FakeShadeform(RestCloud):
    kind, spec, prefix, key_variable = "shadeform", "shadeform.openapi.yaml", "/v1", "SHADEFORM_API_KEY"
    resources: ClassVar = {"accelerators": "A100-80GB:1"}
    status_key = "status"

    def describe(self, call):
        call.path = call.path.removeprefix(self.prefix)
        super().describe(call)

    def authorized(self, call):
        return call.headers.get("X-API-KEY") == KEY

    def no_capacity(self):
        return reply({"error_code": "OUT_OF_STOCK", "error": "The instance type is out of stock"}, 409)

    def add_stranger(self, name, **rest):
        id = f"i-{next(self.numbers)}"
        item = {"id": id, "name": name, "cloud": "hyperstack", "region": "oslo-1", "shade_instance_type": "A100_80G"}
        item |= {"cloud_instance_type": "n3", "cloud_assigned_id": id, "shade_cloud": True, "configuration": SIZE}
        item |= {"ip": "127.0.0.9", "ssh_user": "shadeform", "ssh_port": 2222, "status": "active", "tags": ["theirs"]}
        self.machines[id] = item | {"cost_estimate": "0", "created_at": "2026-01-01T00:00:00Z"} | rest
        return id

    @route("GET /instances/types", extra=("rental_type", "hourly_price"))
    def types(self, call):
        places = [{"region": "oslo-1", "available": True}, {"region": "paris-1", "available": False}]
        places.append({"region": "oslo-1", "available": True, "rental_type": "spot", "hourly_price": "0.90"})
        kind = {"cloud": "hyperstack", "shade_instance_type": "A100_80G", "configuration": SIZE, "hourly_price": 135}
        return {"instance_types": [kind | {"availability": places, "deployment_type": "vm"}]}

    @route("GET /instances")
    def instances(self, call):
        return {"instances": list(self.machines.values())}

    @route("POST /instances/create", extra=("rental_type",))
    def create(self, call):
        assert call.body["ssh_key_id"] in self.keys
        return {"id": self.add_stranger(call.body["name"], tags=call.body["tags"])}

    @route("GET /instances/{id}/info")
    def info(self, call, id):
        return self.machines[id]

    @route("POST /instances/{id}/update")
    def update(self, call, id):
        self.machines[id] |= call.body

    @route("POST /instances/{id}/delete", unchecked="the file describes no error")
    def delete(self, call, id):
        return reply(None, 200 if self.machines.pop(id, None) else 404)

    @route("GET /sshkeys")
    def list_keys(self, call):
        return {"ssh_keys": list(self.keys.values())}

    @route("POST /sshkeys/add")
    def add_key(self, call):
        id = f"k-{next(self.numbers)}"
        self.keys[id] = call.body | {"id": id}
        return {"id": id}

    @route("POST /sshkeys/{id}/delete")
    def delete_key(self, call, id):
        del self.keys[id]
