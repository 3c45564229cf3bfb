from tests.support.fake_oci import FakeOci
from tests.support.rest_cloud import RestCloudTests
from tests.support.volume_lifecycle import keeps_grows_and_deletes_a_volume


class TestOci(RestCloudTests):
    fake = FakeOci

    def test_a_flexible_spot_shape_with_ports(self, api, trial):
        trial.apply({"use_spot": True, "ports": ["8000-8009"]})
        body = api.sent("launch")[0].body
        assert (body["shape"], body["shapeConfig"]) == ("VM.Standard.E4.Flex", {"ocpus": 2, "memoryInGBs": 16})
        assert body["availabilityDomain"] == "Uocm:PHX-AD-1"
        assert body["preemptibleInstanceConfig"]["preemptionAction"]["preserveBootVolume"] is False
        assert not trial.record.placement.can_stop
        (rules,) = (part["ingressSecurityRules"] for id, part in api.parts.items() if id.startswith("rules"))
        ranges = [rule["tcpOptions"]["destinationPortRange"] for rule in rules if "tcpOptions" in rule]
        assert ranges == [{"min": 22, "max": 22}, {"min": 8000, "max": 8009}]

    def test_a_gpu_bills_while_stopped_and_a_new_status_is_not_an_end(self, api, trial):
        trial.apply({"cpus": 12, "accelerators": "V100"})
        assert (trial.record.placement.stopped_price, trial.record.launch["user"]) == (2.95, "opc")
        api.machines[trial.ids()[0]]["lifecycleState"] = "SOMETHING_NEW"
        trial.destroy()
        assert api.leftovers() == []

    def test_refuses_a_small_disk_in_the_plan(self, box):
        ran = box({"disk_size": 20}).run("plan", status=1)
        assert "at least 50 GB" in ran.out + ran.err

    def test_a_volume_outlives_its_node(self, api, workspace, bench):
        keeps_grows_and_deletes_a_volume(api, workspace, bench, "create_volume", lambda volume: volume["sizeInGBs"])
