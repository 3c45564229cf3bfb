"""Names that survive a cloud's rules."""

import hashlib
import re


def safe_name(text: str, limit: int = 63) -> str:
    """Lower-case letters, digits and "-". Text that had to change gets a hash, so that no two names fold into one."""
    folded = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if folded == text and len(text) <= limit:
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"{folded[: limit - 9].rstrip('-')}-{digest}".lstrip("-")
