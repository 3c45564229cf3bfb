"""The GCP server's managed instance groups, TPUs and OS Login."""

import copy
import getpass

from .fake_api import Refused, Violation, page_of, reply
from .fake_gcp_machines import HOME, LINK, last, refusal


class FlexStart:
    def instanceGroupManagers_insert(self, path, call):
        self.need(call.body["instanceTemplate"])
        self.any_insert(path, call)

    def instanceGroupManagerResizeRequests_insert(self, path, call):
        group = self.need(path.removesuffix("/resizeRequests"))
        if group["instanceLifecyclePolicy"]["defaultActionOnFailure"] != "DO_NOTHING":
            raise Violation("a group that repairs its machines takes no resize request")
        request = self.any_insert(path, call)
        request["state"] = "ACCEPTED"
        if code := self.sold_out.get(last(group["zone"])):
            request |= {"state": "FAILED", "status": {"error": {"errors": [{"code": code, "message": "no room"}]}}}
        elif self.flex_granted:
            self.grant_queued()

    def grant_queued(self):
        with self.mutex:
            for request in (found for found in self.all("resizeRequests") if found["state"] == "ACCEPTED"):
                group = self.need(request["selfLink"].partition("/resizeRequests")[0])
                properties = copy.deepcopy(self.need(group["instanceTemplate"])["properties"])
                properties["metadata"]["items"].append({"key": "created-by", "value": group["selfLink"]})
                for instance in request["instances"]:
                    self.make_vm(group["zone"].removeprefix(LINK), instance["name"], properties)
                request["state"] = "SUCCEEDED"

    def instanceGroupManagerResizeRequests_cancel(self, path, call):
        self.need(path)["state"] = "CANCELLED"

    def instanceGroupManagers_deleteInstances(self, path, call):
        self.need(path)
        for instance in call.body["instances"]:
            if f"{HOME}/{instance}" in self.resources:
                self.instances_delete(f"{HOME}/{instance}")

    def instanceGroupManagers_delete(self, path, call):
        self.need(path)
        if self.resources.get(f"{path}/resizeRequests/nodes", {}).get("state") == "ACCEPTED":
            raise Refused(refusal(400, "invalid", "The group has an active resize request"))
        for vm in self.all("instances"):
            if {"key": "created-by", "value": LINK + path} in vm["metadata"]["items"]:
                self.instances_delete(vm["selfLink"])
        self.resources.pop(f"{path}/resizeRequests/nodes", None)
        del self.resources[path]


class Tpus:
    def tpus(self):
        return [item for path, item in self.resources.items() if "/locations/" in path]

    def _tpu(self, call):
        return self.need(call.path.removeprefix("/v2/").partition(":")[0])

    def _tpu_operation(self, call, **outcome):
        name = f"{HOME}/locations/{call.params['locationsId']}/operations/operation-{next(self.serial)}"
        self.operations[name] = {"name": name, "done": True, **outcome}
        return {"name": name, "done": False}

    def tpu_operations_get(self, call):
        return self.operations[call.path.removeprefix("/v2/")]

    def tpu_nodes_list(self, call):
        if not self.tpu_enabled:
            details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "SERVICE_DISABLED"}]
            raise Refused(reply({"error": {"code": 403, "message": "Cloud TPU API is off", "details": details}}, 403))
        page, token = page_of(self.tpus(), call.query.get("pageToken"), self.page_size)
        return {"nodes": page, "nextPageToken": token or ""}

    def tpu_nodes_get(self, call):
        return self._tpu(call)

    def tpu_nodes_create(self, call):
        if call.params["locationsId"] in self.sold_out:
            return self._tpu_operation(call, error={"code": 8, "message": "There is no more capacity in the zone"})
        if (path := f"{call.path.removeprefix('/v2/')}/{call.query['nodeId']}") in self.resources:
            raise Refused(refusal(409, "alreadyExists"))
        self.check_labels(call.body["labels"])
        self.need(call.body["networkConfig"]["subnetwork"])
        number = next(self.serial) % 250
        host = {"ipAddress": f"127.0.11.{number}", "accessConfig": {"externalIp": f"127.0.21.{number}"}}
        made = {"name": path, "state": "READY", "networkEndpoints": [host], "createTime": "2026-01-01T00:00:00Z"}
        self.resources[path] = call.body | made
        return self._tpu_operation(call)

    def tpu_nodes_delete(self, call):
        del self.resources[self._tpu(call)["name"]]
        return self._tpu_operation(call)

    def tpu_nodes_stop(self, call):
        self._tpu(call)["state"] = "STOPPED"
        return self._tpu_operation(call)

    def tpu_nodes_start(self, call):
        self._tpu(call)["state"] = "READY"
        return self._tpu_operation(call)

    def tpu_nodes_patch(self, call):
        self._tpu(call).update({key: call.body[key] for key in call.query["updateMask"].split(",")})
        return self._tpu_operation(call)


class Logins:
    def oslogin_users_importSshPublicKey(self, call):
        accounts = [{"username": "somebody_else"}, {"username": getpass.getuser(), "primary": True}]
        return {"loginProfile": {"posixAccounts": accounts}}
