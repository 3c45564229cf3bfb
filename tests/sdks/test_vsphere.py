import contextlib
import os
import signal
import ssl
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from pyVim.connect import SmartConnect
from pyVmomi import vim, vmodl
from pyVmomi.SoapAdapter import SoapStubAdapter

from skyplan.provider.conformance import Bench, Conformance
from tests.support.crashes import AtProviderCalls, assert_converged, write_spec

pytestmark = pytest.mark.xdist_group("vcsim")


def play_guests(folder, done):
    """vcsim ignores a clone's `powerOn` and runs no guest. Start each clone, and report an address as Tools would."""
    address = vim.vm.ConfigSpec(extraConfig=[vim.option.OptionValue(key="SET.guest.ipAddress", value="127.0.0.1")])
    seen = {machine._moId for machine in folder.childEntity}
    while not done.wait(0.15):
        for machine in folder.childEntity:
            with contextlib.suppress(vmodl.MethodFault):
                if machine._moId not in seen:
                    if machine.runtime.powerState != "poweredOn":
                        machine.PowerOn()
                    machine.Reconfigure(address)
                    seen.add(machine._moId)


@pytest.fixture(scope="module")
def vcenter():
    program = Path(os.environ.get("SKYPLAN_TEST_TOOLS", "/nonexistent")) / "vcsim"
    if not program.exists():
        pytest.skip("vcsim is not built: see .ci/setup.d/vcsim.sh")
    with subprocess.Popen([program], stdout=subprocess.PIPE, text=True) as process:
        try:
            port = urlsplit(process.stdout.readline().strip()).port
            context = ssl._create_unverified_context()
            content = SmartConnect(host="127.0.0.1", port=port, user="user", pwd="pass", sslContext=context).content
            folder, done = content.rootFolder.childEntity[0].vmFolder, threading.Event()
            guests = threading.Thread(target=play_guests, args=(folder, done), daemon=True)
            guests.start()
            yield port, folder
            done.set()
            guests.join()
        finally:
            process.kill()


@pytest.fixture
def bench(vcenter, ssh_key, monkeypatch):
    """The simulator starts with four machines that are not skyplan's."""
    port, folder = vcenter
    monkeypatch.setenv("VSPHERE_USER", "user")
    monkeypatch.setenv("VSPHERE_PASSWORD", "pass")
    block = {"type": "vsphere", "endpoint_url": f"https://127.0.0.1:{port}", "verify_tls": False}
    block |= {"template": "DC0_H0_VM0", "cluster": "DC0_C0"}

    def leftovers():
        return sorted((machine.name, str(machine.runtime.powerState)) for machine in folder.childEntity)

    return Bench(block, leftovers, {"cpus": 1, "memory": 1}, {"identity_file": str(ssh_key)}, reachable=False)


class TestVsphere(Conformance):
    def test_a_lost_reply_to_a_clone_makes_no_second_machine(self, bench, trial, monkeypatch):
        before, lost = bench.leftovers(), []
        invoke = SoapStubAdapter.InvokeMethod

        def lossy(stub, target, info, *args):
            result = invoke(stub, target, info, *args)
            if info.wsdlName == "CloneVM_Task" and not lost:
                lost.append(result)
                raise ConnectionResetError
            return result

        monkeypatch.setattr(SoapStubAdapter, "InvokeMethod", lossy)
        trial.apply()
        assert lost
        assert len(bench.leftovers()) == len(before) + 1
        trial.destroy()
        assert bench.leftovers() == before

    def test_reads_every_page(self, trial, monkeypatch):
        """vcsim sends everything at once, so its reply is cut into pages on the way."""
        trial.apply(num_nodes=2)
        invoke, rests = SoapStubAdapter.InvokeMethod, []

        def paged(stub, target, info, args):
            if info.wsdlName == "ContinueRetrievePropertiesEx":
                objects = rests[int(args[0])]
            elif info.wsdlName == "RetrievePropertiesEx":
                objects = list(invoke(stub, target, info, args).objects)
            else:
                return invoke(stub, target, info, args)
            rests.append(objects[1:])
            token = str(len(rests) - 1) if objects[1:] else None
            return vmodl.query.PropertyCollector.RetrieveResult(objects=objects[:1], token=token)

        monkeypatch.setattr(SoapStubAdapter, "InvokeMethod", paged)
        assert trial.apply(num_nodes=2).changes == []
        assert len(rests) > 5

    def test_a_kill_in_mid_apply_leaks_nothing(self, bench, workspace):
        before = bench.leftovers()
        write_spec(workspace, bench, {"num_nodes": 2})
        assert AtProviderCalls("vsphere").run(workspace, ["apply", "-y"], 1, "after").status == -signal.SIGKILL
        assert len(bench.leftovers()) == len(before) + 2
        workspace.apply()
        assert_converged(workspace, {"num_nodes": 2})
        workspace.run("destroy", "-y")
        assert bench.leftovers() == before

    @pytest.mark.parametrize(
        ("settings", "resources", "said"),
        [
            ({"verify_tls": True}, {}, "certificate is not trusted"),
            ({"template": None}, {}, "needs a template"),
            ({"cluster": None}, {}, "DC0_C0"),
            ({}, {"accelerators": "A100"}, "not supported on vSphere"),
            ({}, {"cpus": 512}, "no vSphere host has 512 CPUs"),
        ],
    )
    def test_the_plan_says_what_cannot_work(self, bench, workspace, settings, resources, said):
        bench.provider |= settings
        bench.resources |= resources
        write_spec(workspace, bench, {})
        ran = workspace.run("plan", status=1)
        assert said in ran.out + ran.err
