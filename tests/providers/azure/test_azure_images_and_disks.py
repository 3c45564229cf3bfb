"""Which images, disks and ways of buying go with which of Azure's sizes."""

import pytest

from tests.providers.azure.stand_in_machines import SUBSCRIPTION, refusal

SHARED = f"{SUBSCRIPTION}/resourceGroups/shared/providers/Microsoft.Compute"


@pytest.mark.parametrize(
    ("properties", "said"),
    [
        ({"hyperVGeneration": "V1"}, "is for V1, and the machine is V2"),
        ({"features": [{"name": "DiskControllerTypes", "value": "SCSI"}]}, "is for SCSI, and the machine is NVMe"),
        ({"osDiskImage": {"operatingSystem": "Linux", "sizeInGb": 64}}, "needs a `disk_size` of 64 GB or more"),
    ],
)
def test_nothing_is_made_for_an_image_that_cannot_boot(on_azure, azure, properties, said):
    azure.image_properties = properties
    assert said in on_azure.refusal("apply -y", {"instance_type": "Standard_D2s_v6", "disk_size": 40})
    assert (azure.sent(on_azure.create), azure.leftovers()) == ([], [])


def test_an_image_for_either_controller_boots_on_nvme(on_azure, azure):
    azure.image_properties = {"features": [{"name": "DiskControllerTypes", "value": "SCSI, NVMe"}]}
    on_azure.apply({"instance_type": "Standard_D2s_v6"})
    assert len(on_azure.machines()) == 1


def test_an_image_that_requires_trusted_launch_gets_it(on_azure):
    on_azure.provider = {"encryption_at_host": True}
    on_azure.apply({"image_id": f"{SHARED}/galleries/ours/images/trusted"})
    security = on_azure.machines()[0]["properties"]["securityProfile"]
    assert (security["securityType"], security["encryptionAtHost"]) == ("TrustedLaunch", True)


def test_terms_that_are_not_accepted_come_with_the_command_that_does(on_azure, azure):
    azure.refuse(on_azure.create, refusal(400, "MarketplacePurchaseEligibilityFailed"), 1)
    assert "az vm image terms accept" in on_azure.refusal("apply -y")


def test_a_change_from_scsi_to_an_early_nvme_size_is_a_replacement(on_azure):
    on_azure.apply({"instance_type": "Standard_L8s_v3"})
    on_azure.write({"instance_type": "Standard_L8s_v4"})
    assert on_azure.workspace.plan()["changes"][0]["action"] == "replace"


def test_the_plan_refuses_a_size_that_is_not_sold_as_spot(on_azure):
    assert "sells no spot machines" in on_azure.refusal("plan", {"instance_type": "Standard_B2s", "use_spot": True})


@pytest.mark.parametrize("code", ["AzureSpotIsNotSupportedForThisVMSize", "AzureSpotFeatureNotEnabledForSubscription"])
def test_a_refusal_of_spot_leads_to_the_on_demand_choice(on_azure, azure, code):
    azure.refuse(on_azure.create, refusal(400, code), 1)
    on_azure.apply({"ordered": [{"use_spot": True}, {"use_spot": False}]})
    assert [machine["properties"].get("priority") for machine in on_azure.machines()] == [None]


def test_a_premium_v2_volume_and_its_machine_share_a_zone(on_azure, azure):
    on_azure.top = {"volumes": {"data": {"size": 10, "type": "PremiumV2_LRS"}}}
    on_azure.apply(state="stopped", volumes={"/data": "data"})
    (machine,) = on_azure.machines()
    assert (machine["zones"], len(machine["properties"]["storageProfile"]["dataDisks"])) == (["2"], 1)


def test_a_machine_goes_to_the_zone_of_an_existing_disk(on_azure, azure):
    azure.add_group("shared")
    azure.add("shared", "Microsoft.Compute/disks", "theirs", zones=["3"], properties={"diskSizeGB": 10})
    on_azure.top = {"volumes": {"data": {"infra": "azure/eastus", "existing": f"{SHARED}/disks/theirs"}}}
    on_azure.apply(state="stopped", volumes={"/data": "data"})
    assert on_azure.machines()[0]["zones"] == ["3"]


@pytest.mark.parametrize(
    "volume",
    [
        {"size": 10, "type": "PremiumV2_LRS"},
        {"size": 10, "infra": "azure/eastus/3"},
        {"infra": "azure/eastus", "existing": f"{SHARED}/disks/theirs"},
    ],
)
def test_the_plan_refuses_a_zonal_disk_for_a_machine_with_no_zone(on_azure, azure, volume):
    azure.add_group("shared")
    azure.add("shared", "Microsoft.Compute/disks", "theirs", zones=["3"], properties={"diskSizeGB": 10})
    on_azure.apply(state="stopped")
    on_azure.top = {"volumes": {"data": volume}}
    assert "was made with no zone" in on_azure.refusal("plan", state="stopped", volumes={"/data": "data"})
    on_azure.workspace.apply("--replace", "box")
    (machine,) = on_azure.machines()
    assert (len(machine["zones"]), len(machine["properties"]["storageProfile"]["dataDisks"])) == (1, 1)


def test_a_disk_that_needs_no_zone_is_made_beside_a_machine_with_none(on_azure):
    on_azure.apply(state="stopped")
    on_azure.top = {"volumes": {"data": {"size": 10}}}
    on_azure.apply(state="stopped", volumes={"/data": "data"})
    (machine,) = on_azure.machines()
    assert (machine.get("zones"), len(machine["properties"]["storageProfile"]["dataDisks"])) == (None, 1)
