"""The parts of one server."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Annotated

from fastapi import Depends
from filelock import FileLock, Timeout

from skyplan_schemas.errors import SkyplanError
from skyplan_state.shared_store import lease_seconds

from .access import server_of
from .calls import Calls
from .config import Config
from .confining import require_wall
from .database import Database
from .dispatcher import Dispatcher
from .processes import Launcher
from .tables import new_id
from .vault import open_vault


class Server:
    def __init__(self, config: Config) -> None:
        """Opens what is stored. Nothing runs yet, so a command may use this beside a server that is at work."""
        try:
            config.data.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.config = config
            self.database = Database(config)
            self.database.migrate()
            self.vault = open_vault(config, self.database)
        except OSError as error:
            message = f"cannot use the data folder {config.data}: {error.strerror}"
            raise SkyplanError(message, "Check the path and its permissions.") from None
        self.scratch = config.data / "scratch"
        self.lease_seconds = lease_seconds()
        self.dispatcher = Dispatcher(self)
        self.calls = Calls(self)

    def _own_name(self) -> str:
        if not (path := self.config.data / "name").exists():
            path.write_text(new_id())
        return path.read_text()

    @contextmanager
    def running(self, prepare: Callable[[], object] = lambda: None) -> Iterator[None]:
        """`prepare` is called once the folder is this server's alone, and before any run starts."""
        require_wall(self.config)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.config.data / "lock", timeout=0, thread_local=False))
            except Timeout:
                hint = "Stop it, or give this one a folder of its own and a PostgreSQL database that both use."
                raise SkyplanError(f"another server is using {self.config.data}", hint) from None
            self.name = self._own_name()
            shutil.rmtree(self.scratch, ignore_errors=True)
            is_own = self.config.own_root is not None
            self.launcher = stack.enter_context(closing(Launcher(inherits_environment=is_own)))
            prepare()
            self.dispatcher.start()
            stack.callback(self.dispatcher.stop)
            yield


ThisServer = Annotated[Server, Depends(server_of)]
