"""States in which the first release recorded a tenth of a machine's price."""

from contextlib import closing

import pytest

from skyplan_state.local_store import LocalStore

HEADER = "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Region,Price,SpotPrice"


@pytest.mark.parametrize(
    ("listed", "spot", "recorded", "counted"),
    [(0.04, False, 0.04, 0.4), (0.04, True, 0.02, 0.2), (0.21, False, 0.21, 0.21), (0.4, True, 0.02, 0.02)],
)
def test_a_recorded_tenth_gives_way_to_the_usual_price(on_azure, workspace, isolated, listed, spot, recorded, counted):
    prices = {"eastus": listed} | {f"usual{number}": 0.4 for number in range(8)}
    rows = [f"{on_azure.small},,,2,8,{region},{price},{price / 2}" for region, price in prices.items()]
    (isolated / "no-catalog" / "azure").mkdir()
    (isolated / "no-catalog" / "azure" / "vms.csv").write_text("\n".join([HEADER, *rows]))
    on_azure.apply({"infra": "azure/eastus", "use_spot": spot})
    (path,) = (workspace.folder / ".skyplan").glob("*.db")
    with closing(LocalStore(path, path.stem, "test")) as store:
        store.refresh()
        (record,) = store.read().clusters.values()
        store.save(record.but(placement=record.placement.but(price=recorded), candidates=[]))
    plan = workspace.plan()
    assert (plan["changes"], plan["hourly_cost"]["after"]) == ([], pytest.approx(counted))
