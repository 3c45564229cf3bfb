import json
from pathlib import Path

_pool = json.loads(Path("hosts.json").read_text())
_login = {"ssh_user": _pool["user"], "ssh_key": _pool["key"], "ssh_port": _pool["port"]}
_login |= {"ssh_strict_host_key_checking": "no", "ssh_known_hosts_file": "/dev/null"}
lab = [(address, data | _login) for address, data in _pool["hosts"].items()]
