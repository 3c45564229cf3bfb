import pytest

import skyplan
from skyplan_schemas.errors import SkyplanError


@pytest.fixture
def load(workspace, monkeypatch):
    """What a spec asks for. It is given as text or as a mapping."""
    monkeypatch.chdir(workspace.folder)

    def desired(content, name="skyplan.yaml", **inputs):
        workspace.write(content, name)
        return skyplan.load(name, **inputs).desired

    return desired


@pytest.fixture
def box(load):
    """The request of one cluster, whose body is one line of YAML."""
    return lambda body, top="", **inputs: load(f"project: p\n{top}\nclusters:\n  box: {body}\n", **inputs).clusters[
        "box"
    ]


@pytest.fixture
def problems(load):
    def found(content, *args, **inputs):
        with pytest.raises(SkyplanError) as caught:
            load(content, *args, **inputs)
        return caught.value.problems

    return found
