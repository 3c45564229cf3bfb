from typing import ClassVar

from ..fake_api import reply
from ..rest_cloud import RestCloud, route

RATES = {"vcpu": "0.002", "memoryGib": "0.003", "gpu": "0.4", "minStorageGib": "0.0001", "ipv4": "0.004"}
FREE = {"Vcpu": 16, "MemoryGib": 64, "Gpu": 2, "StorageGib": 2000}
HOST = {"dataCenterId": "no-luster-1", "machineType": "epyc-a40", "cpuModel": "EPYC", "gpuModelId": "a40"}
HOST |= {"gpuModel": "A40 (compute mode)", "renewableEnergy": True, "minVcpu": 1, "minMemoryGib": 1, "prices": []}
HOST |= {"minVcpuPerMemoryGib": 0.25, "maxVcpuPerMemoryGib": 1, "minVcpuPerGpu": 4, "maxVcpuPerGpu": 12}
HOST |= {f"{part}PriceHr": {"value": rate} for part, rate in RATES.items()}
HOST |= {f"{kind}{part}Free": count for part, count in FREE.items() for kind in ("max", "total")}


class FakeCudo(RestCloud):
    kind, spec, key_variable = "cudo", "cudo.swagger.json", "CUDO_API_KEY"
    resources: ClassVar = {"accelerators": "A40:1"}
    settings: ClassVar = {"project_id": "research"}
    status_key = "state"

    def no_capacity(self):
        return reply({"code": 9, "message": "There are no available hosts"}, 400)

    def add_stranger(self, name, **rest):
        vm = {"id": name, "datacenterId": "no-luster-1", "state": "ACTIVE", "externalIpAddress": "127.0.0.9"}
        self.machines[name] = vm | {"gpuModel": HOST["gpuModel"], "gpuQuantity": 1, "vcpus": 4, "memory": 8} | rest

    @route("GET /v1/vms/machine-types")
    def stock(self, call):
        return {"machineTypes": [HOST]}

    @route("GET /v1/projects/{projectId}/vms")
    def vms(self, call, projectId):
        assert projectId == "research"
        return {"VMs": list(self.machines.values())} if self.machines else {}

    @route("POST /v1/projects/{projectId}/vm")
    def create(self, call, projectId):
        name = call.body["vmId"]
        assert name not in self.machines
        self.add_stranger(name, metadata=call.body["metadata"], bootDiskSizeGib=call.body["bootDisk"]["sizeGib"])
        return {"id": name}

    @route("POST /v1/projects/{projectId}/vm/{id}/metadata")
    def retag(self, call, projectId, id):
        vm = self.machines[id]
        vm["metadata"] = (vm.get("metadata", {}) if call.body.get("merge") else {}) | call.body["metadata"]
        return {"metadata": vm["metadata"]}

    @route("POST /v1/projects/{projectId}/vms/{id}/stop")
    def stop(self, call, projectId, id):
        self.machines[id]["state"] = "STOPPED"
        return {}

    @route("POST /v1/projects/{projectId}/vms/{id}/start")
    def start(self, call, projectId, id):
        self.machines[id]["state"] = "ACTIVE"
        return {}

    @route("POST /v1/projects/{projectId}/vms/{id}/terminate")
    def terminate(self, call, projectId, id):
        return {} if self.machines.pop(id, None) else reply({"code": 5, "message": "not found"}, 404)
