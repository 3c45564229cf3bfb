from tests.support.fake_nebius import FakeNebius
from tests.support.rest_cloud import RestCloudTests


class TestNebius(RestCloudTests):
    fake = FakeNebius

    def test_spot_gpus_and_ports_that_change(self, api, trial):
        def opened():
            rules = [rule["spec"].get("ingress", {}) for rule in api.rules.values()]
            return sorted(port for rule in rules for port in rule.get("destination_ports", ()))

        gpu = {"cpus": 16, "accelerators": "H100:1", "use_spot": True}
        trial.apply(gpu | {"ports": ["8000-8009"]})
        ((_, machine),) = api.machines.items()
        assert machine["spec"]["resources"] == {"platform": "gpu-h100-sxm", "preset": "1gpu-16vcpu-200gb"}
        assert machine["spec"]["preemptible"] == {"on_preemption": "STOP"}
        assert trial.record.public_key.strip() in machine["spec"]["cloud_init_user_data"]
        assert opened() == [22, *range(8000, 8010)]
        trial.apply(gpu | {"ports": [443]})
        assert opened() == [22, 443]

    def test_removes_the_stopped_instance_of_a_create_that_fails_later(self, api, box):
        api.sold_out = True
        ran = box().run("apply", "-y", status=1)
        assert "no free H100" in ran.out + ran.err
        assert api.leftovers() == []
