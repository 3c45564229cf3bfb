from typing import ClassVar

from ..fake_api import reply
from ..rest_cloud import RestCloud, route

H100 = {"cloudId": "n3-H100x1", "gpuType": "H100_80GB", "socket": "PCIe", "provider": "hyperstack", "gpuCount": 1}
H100 |= {"gpuMemory": 80, "country": "NO", "dataCenter": "NORWAY-1", "security": "secure_cloud"}
H100 |= {"vcpu": {"defaultCount": 28}, "memory": {"defaultCount": 180}, "images": ["ubuntu_22_cuda_12"]}
H100 |= {"disk": {"minCount": 50, "defaultCount": 100, "maxCount": 1000, "step": 50, "pricePerUnit": 0.0001}}
H100 |= {"prices": {"onDemand": 1.9, "currency": "USD"}}
STOCK = [
    H100 | {"stockStatus": "Unavailable", "prices": {"onDemand": 0.1, "currency": "USD"}},
    H100 | {"provider": "runpod", "country": "US", "prices": {"onDemand": 2.5, "currency": "USD"}},
    H100 | {"cloudId": "spot", "isSpot": True, "prices": {"onDemand": 1, "currency": "EUR"}},
    H100 | {"cloudId": "sxm", "socket": "SXM5", "prices": {"onDemand": 2.4, "currency": "USD"}},
    H100,
]


class FakePrimeIntellect(RestCloud):
    kind, spec, key_variable = "primeintellect", "primeintellect.openapi.yaml", "PRIME_API_KEY"
    resources: ClassVar = {"accelerators": "H100:1"}
    status_key = "status"

    def no_capacity(self):
        return reply({"detail": "The requested GPU is not available"}, 400)

    def add_stranger(self, name):
        id = f"p{next(self.numbers)}"
        pod = {"id": id, "name": name, "userId": "u", "providerType": "hyperstack", "gpuName": "H100_80GB"}
        pod |= {"gpuCount": 1, "socket": "PCIe", "priceHr": 1.9, "status": "ACTIVE", "installationStatus": "FINISHED"}
        self.machines[id] = pod | {"sshConnection": ["root@127.0.0.9 -p 2222"], "ip": ["127.0.0.9"]}
        return self.machines[id]

    def _page(self, call, things):
        first = int(call.query["offset"])
        data = list(things.values())[first : first + self.page_size]
        return {"total_count": len(things), "offset": first, "limit": self.page_size, "data": data}

    @route("GET /api/v1/availability/gpus")
    def stock(self, call):
        first = (int(call.query["page"]) - 1) * self.page_size
        return {"items": STOCK[first : first + self.page_size], "totalCount": len(STOCK)}

    @route("GET /api/v1/pods/")
    def pods(self, call):
        return self._page(call, self.machines)

    @route("POST /api/v1/pods/")
    def create(self, call):
        assert call.body["pod"]["sshKeyId"] in self.keys
        return self.add_stranger(call.body["pod"]["name"])

    @route("DELETE /api/v1/pods/{pod_id}")
    def delete(self, call, pod_id):
        return {"status": "TERMINATED"} if self.machines.pop(pod_id, None) else reply({"detail": "Not found"}, 404)

    @route("GET /api/v1/ssh_keys/")
    def list_keys(self, call):
        return self._page(call, self.keys)

    @route("POST /api/v1/ssh_keys/")
    def add_key(self, call):
        id = f"k{next(self.numbers)}"
        self.keys[id] = call.body | {"id": id, "userId": "u", "isPrimary": False, "isUserKey": True}
        return self.keys[id]

    @route("DELETE /api/v1/ssh_keys/{key_id}")
    def delete_key(self, call, key_id):
        del self.keys[key_id]
        return {}
