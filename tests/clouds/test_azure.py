import base64
import json

import pytest

from skyplan.provider import Offer
from skyplan_azure import credentials
from skyplan_azure.config import AzureConfig
from skyplan_azure.launch import interchange_class
from tests.support.arm_schemas import check_body
from tests.support.fake_api import Violation, reply
from tests.support.fake_azure_machines import SUBSCRIPTION, refusal
from tests.support.projects_on_clouds import documented, used

SHARED = f"{SUBSCRIPTION}/resourceGroups/shared/providers/Microsoft.Compute"


def test_safe_defaults_one_zone_and_the_first_image(on_azure, azure):
    on_azure.apply(num_nodes=2)
    azure.image_versions.append("22.04.11")
    on_azure.apply(num_nodes=3)
    for machine in on_azure.machines():
        assert machine["zones"] == ["2"] and "identity" not in machine
        assert machine["properties"]["storageProfile"]["imageReference"]["version"] == "22.04.10"
        assert machine["properties"]["osProfile"]["linuxConfiguration"]["disablePasswordAuthentication"]
    (group,) = azure.all("networkSecurityGroups")
    rules = sorted(group["properties"]["securityRules"], key=lambda rule: rule["properties"]["priority"])
    assert [(rule["name"], rule["properties"]["access"]) for rule in rules] == [
        ("peers", "Allow"),
        ("port-22", "Allow"),
        ("closed", "Deny"),
    ]
    assert {card["properties"]["networkSecurityGroup"]["id"] for card in azure.all("networkInterfaces")} == {
        group["id"]
    }


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({"instance_type": "Standard_D2ps_v5"}, ["22_04-lts-arm64"]),
        ({"instance_type": "Standard_A1_v2", "disk_tier": "low"}, ["'22_04-lts'", "'Standard_LRS'"]),
        ({"instance_type": "Standard_NC4as_T4_v3", "disk_tier": "high"}, ["ubuntu-hpc", "Premium_LRS"]),
        ({"image_id": f"{SHARED}/images/golden", "infra": "azure/eastus/3"}, ["images/golden", "'zones': ['3']"]),
    ],
)
def test_what_each_kind_of_machine_gets(on_azure, resources, expected):
    on_azure.write(resources)
    on_azure.workspace.run("apply", "-y")
    assert [text for text in expected if text not in str(on_azure.machines())] == []


@pytest.mark.parametrize(("state", "power"), [("running", "running"), ("stopped", "deallocated")])
def test_a_machine_that_is_off_and_still_billed_is_not_stopped(on_azure, azure, state, power):
    on_azure.apply(state=state)
    (machine,) = on_azure.machines()
    azure.set_power(machine, "stopped")
    assert [item["found"] for item in on_azure.workspace.plan()["drift"]] == ["halted"]
    on_azure.workspace.apply()
    assert azure.power(machine) == power


def test_an_existing_group_and_subnet_are_left_as_they_were(on_azure, azure):
    subnet = azure.add_subnet()
    azure.add("shared", "Microsoft.Compute/disks", "theirs", properties={"diskSizeGB": 8})
    before = json.dumps([azure.groups, azure.resources])
    on_azure.provider = {"resource_group": "Shared", "subnet_ids": [subnet], "use_internal_ips": True}
    on_azure.provider |= {"capacity_reservation_group": f"{SHARED}/capacityReservationGroups/held"}
    on_azure.provider |= {"disk_encryption_set": f"{SHARED}/diskEncryptionSets/keys", "encryption_at_host": True}
    on_azure.top = {"volumes": {"data": {"infra": "azure/eastus", "existing": f"{SHARED}/disks/theirs"}}}
    on_azure.apply(state="stopped", volumes={"/data": "data"})
    assert (list(azure.groups), azure.all("publicIPAddresses")) == (["shared"], [])
    sent = str(on_azure.machines())
    assert all(text in sent for text in ("Groups/held", "Sets/keys", "encryptionAtHost", "disks/theirs"))
    on_azure.destroy()
    assert json.dumps([azure.groups, azure.resources]) == before
    assert used(azure) - documented("azure", "Plan", "Apply") == set()


def test_what_somebody_put_into_a_clusters_group_survives(on_azure, azure):
    on_azure.apply({"network_tier": "best"}, static_ip=True)
    (group,) = azure.groups
    theirs = azure.add(group, "Microsoft.Storage/storageAccounts", "results")
    on_azure.destroy()
    assert azure.leftovers() == sorted([group, theirs["id"].lower()])


@pytest.mark.parametrize(("code", "said"), [("OperationNotAllowed", "Quotas"), ("SkuNotAvailable", "SkuNotAvailable")])
def test_a_refused_node_leaves_no_card_or_address(on_azure, azure, code, said):
    on_azure.apply()
    before = azure.leftovers()
    on_azure.sell_out("eastus", code)
    assert said in on_azure.refusal("apply -y", num_nodes=2)
    assert azure.leftovers() == before


def test_a_large_cluster_is_listed_in_a_few_calls_and_a_late_listing_loses_nothing(on_azure, azure):
    on_azure.write(num_nodes=10)
    on_azure.workspace.run("apply", "-y")
    azure.unlisted = {on_azure.machines()[0]["name"]}
    azure.calls.clear()
    plan = on_azure.workspace.plan()
    assert (plan["changes"], plan["drift"], len(azure.calls)) == ([], [], 6)


@pytest.mark.parametrize(
    ("provider", "command", "resources", "said"),
    [
        ({"subnet_ids": ["work"]}, "plan", {}, "is not a resource id"),
        ({"use_internal_ips": True}, "plan", {}, "set the provider's `subnet_ids`"),
        ({"endpoint_url": "http://127.0.0.1:1"}, "check", {}, "https alone"),
        ({"resource_group": "absent"}, "check", {}, "az group create --name absent"),
        ({}, "plan", {"labels": {"a/b": "c"}}, 'the label "a/b"'),
        ({}, "apply -y", {"image_id": "ubuntu"}, "is not an Azure image"),
        ({}, "apply -y", {"image_id": "a:b:c:latest"}, "there is no image a:b:c:latest"),
        ({}, "apply -y", {"infra": "azure/eastus/1"}, "Its zones there are 2, 3"),
        ({}, "apply -y", {"instance_type": "Standard_ND96asr_v4"}, "this subscription may not use"),
    ],
)
def test_bad_requests_change_nothing(on_azure, azure, provider, command, resources, said):
    on_azure.provider = provider
    assert said in on_azure.refusal(command, resources)
    assert azure.changing_calls() == []


def test_check_gives_the_command_that_fixes_it(on_azure, azure):
    azure.refuse("Microsoft.Resources/subscriptions/providers/read", reply({"registrationState": "NotRegistered"}), 1)
    assert "az provider register --namespace Microsoft.Compute" in on_azure.refusal("check")
    azure.refuse(on_azure.throttled, refusal(403, "AuthorizationFailed", "cannot perform action 'a/b/read' over scope"))
    assert "Get a role that allows a/b/read" in on_azure.refusal("check")


def test_the_subscription_and_the_caller_come_from_the_azure_cli(isolated):
    (isolated / ".azure").mkdir()
    profile = {"subscriptions": [{"id": "other"}, {"id": "CHOSEN", "isDefault": True}]}
    (isolated / ".azure" / "azureProfile.json").write_text(json.dumps(profile), encoding="utf-8-sig")
    assert credentials.subscription(AzureConfig()) == "chosen"
    claims = base64.urlsafe_b64encode(b'{"upn": "dev@example.com"}').decode().rstrip("=")
    assert credentials.holder(f"head.{claims}.signature") == "dev@example.com"


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("Standard_D2_v3", "plain"),
        ("Standard_DS2_v2", "premium"),
        ("Standard_E8-4ds_v5", "premium"),
        ("Standard_D2pds_v6", "arm64+nvme+premium"),
        ("Standard_NC24ads_A100_v4", "gpu+premium"),
        ("Standard_NC6", "gpu"),
    ],
)
def test_the_class_of_a_size(size, expected):
    assert interchange_class(Offer(provider="azure", instance_type=size)) == expected


@pytest.mark.parametrize("properties", [{"hardware_profile": {}}, {"priority": "Cheap"}, {"osProfile": "[expression]"}])
def test_the_server_refuses_what_azure_does_not_describe(shared_data, properties):
    with pytest.raises(Violation):
        check_body(
            shared_data / "api", "Microsoft.Compute/virtualMachines", {"location": "x", "properties": properties}
        )
