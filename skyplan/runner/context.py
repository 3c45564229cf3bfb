"""What a command gets on the server in place of the command line's common flags."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from skyplan.cli.common import TaskFlags
from skyplan.operations.project import Project, open_project
from skyplan.operations.saved_plan import saved_text
from skyplan.server.channel import Task
from skyplan.spec.inputs import Inputs
from skyplan_schemas.caller import Caller
from skyplan_schemas.errors import SkyplanError
from skyplan_schemas.hosting import Commitment
from skyplan_schemas.plan import Plan

from .host import Host


class Deferred(BaseException):
    """The plan is stored, and waits for a person."""


class Context:
    def __init__(self, task: Task, host: Host, caller: Caller, root: Path) -> None:
        self.task = task
        self.host = host
        self.caller = replace(caller, gate=self)
        self.root = root
        self.source = task.request.source
        os.chdir(self.path(self.source.cwd) if self.source else root)

    def path(self, written: str) -> Path:
        """For a path that the client gave, from the top of the bundle."""
        path = self.root / written
        if not (self.task.own_root or path.resolve().is_relative_to(self.root.resolve())):
            raise SkyplanError(f"{written} is outside the files that were uploaded")
        return path

    @cached_property
    def inputs(self) -> Inputs:
        if (source := self.source) is None:
            return Inputs(self.caller, self.task.project)
        var_files = [self.path(file) for file in source.var_files]
        return Inputs(
            self.caller,
            self.task.project,
            source.variables,
            var_files,
            source.envs,
            source.secrets,
            (),
            source.resources,
            source.env_file_values,
        )

    @cached_property
    def project(self) -> Project:
        if self.source is None:
            return Project(self.task.project, self.root, self.inputs, None, self.task.backend)
        project = open_project(Path(os.path.relpath(self.path(self.source.spec))), self.inputs)
        if self.caller.workspace:
            project.backend = self.task.backend
        return project

    @property
    def flags(self) -> TaskFlags:
        context = self

        class Flags(TaskFlags):
            @property
            def caller(self) -> Caller:
                return context.caller

            def inputs(self) -> Inputs:
                return context.inputs

            def open(self) -> Project:
                return context.project

        return Flags(files=[self.path(self.source.spec)] if self.source else None)

    def offer(self, verb: str, plan: Plan, command: str, commitment: Commitment) -> object:
        text = saved_text(plan, self.project).encode()
        return self.host.ask(verb, text, command=command, commitment=commitment.model_dump())[0]

    def admit(self, plan: Plan, command: str, commitment: Commitment) -> None:
        if not self.offer("admit", plan, command, commitment):
            raise Deferred
