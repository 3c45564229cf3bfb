from tests.support.fake_ibm import FakeIbm
from tests.support.rest_cloud import RestCloudTests
from tests.support.volume_lifecycle import keeps_grows_and_deletes_a_volume


class TestIbm(RestCloudTests):
    fake = FakeIbm

    def test_ports_change_and_an_address_goes_with_its_node(self, api, trial):
        trial.apply({"use_spot": True, "ports": ["8000-8009"]}, num_nodes=2)
        assert [node.ip for node in trial.record.nodes] == ["127.0.0.1"] * 2
        assert api.sent("create")[0].body["availability"] == {"class": "spot"}
        trial.apply({"use_spot": True, "ports": [443]})
        (rules,) = api.rules.values()
        assert sorted(rule["port_min"] for rule in rules.values()) == [22, 443]
        assert len(api.tables["floating_ips"]) == 1

    def test_moves_to_the_next_zone_when_an_instance_fails_after_its_create(self, api, trial):
        api.full_zones.add("us-south-1")
        trial.apply()
        assert [machine["zone"]["name"] for machine in api.machines.values()] == ["us-south-2"]
        trial.destroy()
        assert api.leftovers() == []

    def test_a_volume_outlives_its_node(self, api, workspace, bench):
        keeps_grows_and_deletes_a_volume(api, workspace, bench, "create_volume", lambda volume: volume["capacity"])
