"""Runs one rank of a job on this node. Its orders come on standard input, and it ends the job if they stop."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import threading
import time
from typing import Any, Iterator

from . import frames
from .folders import make_own_folder
from .home import FOLDER, HOME, hook_command, into_container, put, user_script
from .masking import StreamMasker, secret_spellings
from .processes import MARK, adopt_orphans, end_tree, reap
from .rays import user_ray_variables

_SHUTDOWN_CODES = tuple(128 + number for number in (signal.SIGHUP, signal.SIGKILL, signal.SIGTERM))


def _orders() -> Iterator[tuple[bytes, bytes]]:
    reader = frames.Reader()
    while select.select([0], [], [], frames.SILENCE_SECONDS)[0]:
        try:
            data = os.read(0, frames.CHUNK)
        except OSError:
            return
        if not data:
            return
        yield from reader.feed(data)


def visible_devices(positions: list[int]) -> str:
    """On a shared host, the node's own GPUs are only some of the host's."""
    said = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    if enter := into_container():
        ask = [*enter, "sh", "-c", 'echo "$CUDA_VISIBLE_DEVICES"']
        said = subprocess.run(ask, input="", capture_output=True, text=True).stdout
    own = [name for name in said.strip().split(",") if name]
    return ",".join(own[position] if position < len(own) else str(position) for position in positions)


class Rank:
    def __init__(self, spec: dict[str, Any]) -> None:
        self._mark = spec["mark"]
        self._folder = FOLDER / "ranks" / self._mark
        secrets = spec.get("secrets", {})
        # These are exported after the cluster's secrets, and so take their place.
        envs = {**user_ray_variables(), **spec["envs"], **secrets, MARK: self._mark}
        envs.update((name, str(HOME / path)) for name, path in spec.get("paths", {}).items())
        if spec["gpus"] is not None:
            envs.setdefault("CUDA_VISIBLE_DEVICES", visible_devices(spec["gpus"]))
        workdir = make_own_folder(**spec["own_folder"]) if spec.get("own_folder") else None
        self._command = user_script(self._folder, spec["script"], envs, workdir)
        for name, value in secrets.items():
            put(self._folder / "secrets" / name, value)
        self._masker = StreamMasker([*secret_spellings(), *secret_spellings(self._folder)])
        self._speaking = threading.Lock()
        self._killing = threading.Lock()
        self._reported = threading.Event()
        self._shutting_down = False
        self._process: subprocess.Popen[bytes] | None = None

    def say(self, kind: bytes, payload: bytes = b"", patience: float = -1) -> None:
        if self._shutting_down or not self._speaking.acquire(timeout=patience):
            return
        data = memoryview(frames.frame(kind, payload))
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(1, data) :]
        self._speaking.release()

    def _output(self, data: bytes) -> None:
        if data:
            self.say(frames.OUTPUT, data)

    def _start(self) -> None:
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, MARK: self._mark},
            start_new_session=True,
        )
        threading.Thread(target=self._watch, args=[self._process], daemon=True).start()

    def _copy(self, pipe: list[int], wait: float) -> bool:
        if not select.select(pipe, [], [], wait)[0]:
            return False
        data = os.read(pipe[0], frames.CHUNK)
        self._output(self._masker.feed(data))
        if not data:
            pipe.clear()
        return bool(data)

    def _watch(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        pipe, code, pause = [process.stdout.fileno()], None, 0.0005
        while code is None:
            if not pipe:
                # The pipe closes just before the process ends, unless the script has sent its output elsewhere.
                pause = min(pause * 2, 0.05)
            self._copy(pipe, 0.25 if pipe else pause)
            code = reap().get(process.pid)
        # A pipe holds at most 16 chunks, so what comes after that is from a child that was left behind.
        for _ in range(32):
            if not self._copy(pipe, 0):
                break
        self._output(self._masker.flush())
        if code in _SHUTDOWN_CODES:
            # If the node is going down, this process gets its own signal next, and the job is lost, not failed.
            time.sleep(0.5)
        with self._killing:
            flushed = self._flush()
        self.say(frames.EXITED, str(code or int(not flushed)).encode())
        self._reported.set()
        while pipe:
            self._copy(pipe, 1)
            reap()

    def _flush(self) -> bool:
        command = hook_command("flush")
        if not command:
            return True
        result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if result.returncode:
            said = self._masker.masked(result.stdout)
            self._output(b"skyplan: what the job wrote has not reached its bucket:\n" + said)
        return not result.returncode

    def _end(self) -> None:
        with self._killing:
            end_tree(self._mark)

    def _end_and_say_so(self) -> None:
        if self._process:
            self._end()
            self._reported.wait()
        self.say(frames.DONE)

    def _leave(self) -> None:
        """What a job that succeeded has left in the background lives on, and must not die of a closed pipe."""
        assert self._process
        quiet = subprocess.DEVNULL
        subprocess.Popen(["cat"], stdin=self._process.stdout, stdout=quiet, stderr=quiet, start_new_session=True)
        self.say(frames.DONE)

    def _shut_down(self, number: int, frame: object) -> None:
        self._shutting_down = True
        raise SystemExit(1)

    def obey(self, orders: Iterator[tuple[bytes, bytes]]) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._shut_down)
        left = False
        try:
            self.say(frames.READY)
            for kind, _ in orders:
                if kind == frames.PING:
                    self.say(frames.PONG, patience=0)
                elif kind == frames.GO:
                    self._start()
                elif kind == frames.END:
                    threading.Thread(target=self._end_and_say_so, daemon=True).start()
                elif kind == frames.LEAVE:
                    left = True
                    self._leave()
                    break
        finally:
            self._shutting_down = True
            for number in (signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_IGN)
            if self._process and not left:
                end_tree(self._mark)
            shutil.rmtree(self._folder, ignore_errors=True)


def run_rank() -> None:
    adopt_orphans()
    # The agent was started in the background, where these are ignored. The script would inherit that, and take three
    # more programs to undo it, whereas a handler ends with the `exec`.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    os.write(1, frames.GREETING)
    orders = _orders()
    for kind, payload in orders:
        if kind == frames.SPEC:
            try:
                rank = Rank(json.loads(payload))
            except OSError as error:
                raise SystemExit(f"skyplan: the job cannot be prepared on this node: {error}") from None
            rank.obey(orders)
            return
