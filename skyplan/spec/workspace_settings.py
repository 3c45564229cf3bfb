"""A team server's workspace settings, as the YAML that people edit."""

import yaml
from pydantic import ValidationError

from skyplan_schemas.base import typed
from skyplan_schemas.errors import Problem, ProblemsError, SkyplanError
from skyplan_schemas.workspaces import WorkspaceSettings

from .tree import Map, parse, place_at


def settings_from_yaml(text: str, name: str) -> WorkspaceSettings:
    problems: list[Problem] = []
    documents = parse(text, name, problems)
    # An empty file is more often a failed command than a wish to drop every provider and limit.
    if len(documents) != 1 or not isinstance(documents[0], Map):
        raise SkyplanError(f"{name} must be one YAML mapping", "For a workspace with no settings, write {}.")
    try:
        settings = WorkspaceSettings.model_validate(typed(documents[0]))
    except ValidationError as error:
        for each in error.errors():
            message = "unknown key" if each["type"] == "extra_forbidden" else each["msg"].removeprefix("Value error, ")
            place, path = place_at(documents[0], each["loc"], None), ".".join(map(str, each["loc"]))
            problems.append(Problem(message, place=place, path=path))
    if problems:
        raise ProblemsError(problems)
    return settings


def yaml_of_settings(settings: WorkspaceSettings) -> str:
    return yaml.safe_dump(settings.model_dump(mode="json", exclude_defaults=True), sort_keys=False, allow_unicode=True)
