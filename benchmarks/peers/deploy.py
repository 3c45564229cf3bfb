from pyinfra import host
from pyinfra.operations import files, server

files.rsync(src="work/", dest=f"{host.data.home}/work")
for index in range(5):
    server.shell(commands=[f"test -f ~/done-{index} || touch ~/done-{index}"])
