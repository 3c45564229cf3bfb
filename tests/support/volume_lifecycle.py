"""One volume's life on a cloud whose nodes cannot be reached, so the cluster is kept stopped."""


def keeps_grows_and_deletes_a_volume(api, workspace, bench, create_action, size_of):
    def apply(size, *flags, **keys):
        top = {"providers": {"tested": bench.provider}, "ssh": bench.ssh, "volumes": {"data": {"size": size}}}
        workspace.spec(top, box={"resources": {"infra": "tested", **bench.resources}, "state": "stopped", **keys})
        workspace.apply(*flags)

    api.lose_reply(create_action)
    apply(60, volumes={"/data": "data"})
    (volume,) = api.volumes
    apply(80, "--replace", "box", volumes={"/data": "data"})
    assert (list(api.volumes), size_of(api.volumes[volume])) == ([volume], 80)
    assert api.holders() == workspace.ids("box")
    apply(80)
    assert api.holders() == []
    workspace.run("destroy", "-y")
    assert api.leftovers() == []
