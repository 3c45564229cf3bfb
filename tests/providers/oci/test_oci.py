from copy import deepcopy
from typing import ClassVar

import pytest

from tests.providers.oci.stand_in import FakeOci, refusal
from tests.support.fake_api import reply
from tests.support.firewall_drift import reports_and_repairs
from tests.support.rest_cloud import RestCloudTests
from tests.support.self_stopping import KeepsNotesTests
from tests.support.volume_lifecycle import keeps_grows_and_deletes_a_volume


class TestOci(RestCloudTests, KeepsNotesTests):
    fake = FakeOci
    identity: ClassVar = {"instance_principal": True}
    stop_action = start_action = "act"
    note_action = "update_vcn"
    spot: ClassVar = {"use_spot": True}
    preemption_deletes = True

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

    def test_a_mistyped_shape_is_named(self, box):
        ran = box({"instance_type": "VM.GPU.A11.1"}).run("plan", status=1)
        assert "cannot use VM.GPU.A11.1" in ran.err and "Did you mean" in ran.err

    def test_a_volume_outlives_its_node(self, api, workspace, bench):
        keeps_grows_and_deletes_a_volume(api, workspace, bench, "create_volume", lambda volume: volume["sizeInGBs"])

    def test_prices_are_the_lists_and_the_catalogs_where_it_fails(self, api, bench, box):
        def price(resources):
            (change,) = box(resources).plan()["changes"]
            return change["hourly_cost"]["after"]

        bench.provider["price_list_url"] = f"{api.url}/products/"
        api.rates |= {"B93113": 0.03, "B93114": 0.002, "B95909": 2}
        assert price({}) == pytest.approx(2 * 0.03 + 16 * 0.002)
        assert price({"use_spot": True}) == pytest.approx(0.046)
        assert price({"cpus": 60, "accelerators": "A10:2"}) == 4
        box({"max_hourly_cost": 0.08}).run("plan", status=1)
        api.refuse("price_list", reply("closed", 503))
        assert price({}) == 0.07

    def test_shape_and_disk_change_in_place_to_a_shape_that_the_tenancy_has(self, api, trial):
        trial.apply()
        (id,) = trial.ids()
        trial.apply({"cpus": 8, "disk_size": 300})
        machine = api.machines[id]
        assert (machine["shape"], machine["shapeConfig"]["ocpus"]) == ("VM.Standard.E4.Flex", 4)
        assert (list(api.disks.values()), api.power()) == ([300], ["RUNNING"])
        (change,) = trial.apply({"cpus": 12, "accelerators": "V100", "disk_size": 300}).changes
        assert change.action == "replace"

    def test_a_saved_plan_keeps_a_live_price_that_is_below_the_catalogs(self, api, bench, box):
        bench.provider["price_list_url"] = f"{api.url}/products/"
        api.rates |= {"B93113": 0.01, "B93114": 0.001}
        workspace = box()
        workspace.run("plan", "--out", "saved.plan")
        workspace.run("apply", "saved.plan")
        assert api.power() == ["RUNNING"]

    def test_rules_changed_by_hand_are_drift(self, api, box):
        def inbound():
            (found,) = (part["ingressSecurityRules"] for id, part in api.parts.items() if id.startswith("rules"))
            return found

        def let_in(**rule):
            return lambda: inbound().append({"protocol": "6", **rule})

        service = let_in(source="all-phx-services-in-oracle-services-network", sourceType="SERVICE_CIDR_BLOCK")
        edits = let_in(source="0.0.0.0/0"), service, lambda: inbound().pop(0), lambda: inbound().pop()
        reports_and_repairs(box, lambda: deepcopy(inbound()), *edits)

    def test_a_preemptible_machine_is_retagged_and_a_refusal_of_that_loses_nothing(self, api, box):
        def apply(team, status):
            return box({"use_spot": True, "labels": {"team": team}}).run("apply", "-y", status=status)

        apply("a", 0)
        apply("b", 0)
        api.refuse("update_instance", refusal(400, "InvalidParameter", "only the name can be changed"))
        assert "--replace" in apply("c", 1).err
        apply("b", 0)
        assert [machine["freeformTags"]["team"] for machine in api.machines.values()] == ["b"]
