"""Tells a credential by its name."""

import re

_WORDS = r"TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY|(?:API|ACCESS|AUTH|PRIVATE|SECRET|WANDB|LICENSE)_KEY"
_NAME = re.compile(rf"(?:\w*_)?(?:{_WORDS}|PGPASSWORD)(?:_[0-9]+)?", re.IGNORECASE)
_WRITTEN = re.compile(rf"\b({_NAME.pattern}[\"']?\s*[:=]\s*)(?!\s|null\b|[\"']?\$\{{\{{).+", re.IGNORECASE)


def is_credential(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def hide_credential(line: str) -> str:
    """Errors quote the line that they are about, and CI keeps them."""
    return _WRITTEN.sub(r"\1***", line[:1000])
