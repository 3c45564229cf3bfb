"""Names that survive a cloud's rules."""

import hashlib
import re

# A hash alone.
SHORTEST_NAME = 9


def safe_name(text: str, limit: int = 63) -> str:
    """Lower-case letters, digits and "-". Text that had to change gets a hash, so that no two names fold into one."""
    folded = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if folded == text and len(text) <= limit:
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"{folded[: limit - 9].rstrip('-')}-{digest}".lstrip("-")


def is_spelling_of(found: str, name: str) -> bool:
    """Whether a provider that has to fold or shorten names could have written `name` as `found`."""
    limits = (63, max(SHORTEST_NAME, len(found)), max(SHORTEST_NAME, len(found) + 1))
    return found == name or any(found == safe_name(name, limit) for limit in limits)
