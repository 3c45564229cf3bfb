"""Tells a credential by its name."""

import re

_WORDS = r"TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY|(?:API|ACCESS|AUTH|PRIVATE|SECRET|WANDB|LICENSE)_KEY"
_NAME = re.compile(rf"(?:\w*_)?(?:{_WORDS}|PGPASSWORD)(?:_[0-9]+)?", re.IGNORECASE)
_WRITTEN = re.compile(rf"\b({_NAME.pattern}[\"']?\s*[:=]\s*)(?!\s|null\b|[\"']?\$\{{\{{).+", re.IGNORECASE)
_INLINE_SECRETS = re.compile(r"(\bsecrets[\"']?: *\{[^:]*: *)(?!\s|null *\}).+")


def is_credential(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def lines_under_secrets(lines: list[str]) -> set[int]:
    """By indentation alone, as the file may not parse."""
    found, depth = set(), None
    for number, line in enumerate(lines):
        if not (text := line.lstrip()) or text.startswith("#"):
            continue
        if depth is not None and len(line) - len(text) > depth:
            found.add(number)
        else:
            depth = len(line) - len(text) if text.startswith("secrets:") else None
    return found


def hide_credential(line: str, *, secret: bool = False) -> str:
    """Errors quote the line that they are about, and CI keeps them."""
    if secret:
        return re.sub(r"^(\s*(?:[\w-]+[:=] ?)?).*", r"\1***", line[:1000])
    return _INLINE_SECRETS.sub(r"\1***", _WRITTEN.sub(r"\1***", line[:1000]))
