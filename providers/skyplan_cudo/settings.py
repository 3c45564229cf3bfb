"""The key and the project of the current context in cudoctl's file."""

from pathlib import Path

from skyplan.provider import CredentialsError

FILE = "~/.config/cudo/cudo.yml"


def current_context() -> dict[str, str]:
    """It is empty where there is no file."""
    import yaml

    try:
        settings = yaml.safe_load(Path(FILE).expanduser().read_bytes())
        context = next(item for item in settings["contexts"] if item["name"] == settings["current-context"])
        key = next(item["key"] for item in settings["keys"] if item["name"] == context["key"])
    except FileNotFoundError:
        return {}
    except (OSError, yaml.YAMLError, KeyError, TypeError, StopIteration):
        # The parser's own message may quote the key.
        raise CredentialsError(f"{FILE} has no current context with a key", "Run `cudoctl init`.") from None
    return {"key": str(key), "project": str(context.get("project") or "")}
