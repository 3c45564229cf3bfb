"""What `exec --sync` costs a host. Counts are exact, so they are a test, and times are in benchmarks/."""


def test_an_edit_and_its_job_take_one_login_and_four_sessions(workspace, sshd):
    host = sshd.add(config="LogLevel VERBOSE")
    workspace.write("first", "app/a.txt")
    cluster = {"resources": {"infra": "lab"}, "workdir": "app", "run": "true"}
    workspace.spec({"providers": {"lab": sshd.block(host)}}, c=cluster)
    workspace.run("apply", "-y", "--follow")

    def sessions():
        return (host.folder / "log").read_text().count("Starting session")

    logins, before = host.logins(), sessions()
    workspace.write("second", "app/a.txt")
    assert workspace.run("exec", "c", "--sync", "cat a.txt; exit 3", status=3).out == "second"
    # One shell answers the questions. The others take the files, submit the job, and follow it to its end.
    assert (host.logins() - logins, sessions() - before) == (1, 4)
