"""The icon, the style sheet and the script. All are inside every page, so that a page loads nothing."""

import base64
import hashlib
from importlib.resources import files

from markupsafe import Markup

ICON = (
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 24 24'%3E%3Cpath d='M2 17h6l4-12 3 12h7'"
    " fill='none' stroke='%23ea6a3a' stroke-width='2.6' stroke-linejoin='round' stroke-linecap='round'/%3E%3C/svg%3E"
)
_STYLE, _SCRIPT = (Markup((files(__name__) / name).read_text(encoding="utf-8")) for name in ("page.css", "page.js"))
_HASHES = [base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in (_STYLE, _SCRIPT)]
CONTENT_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_HASHES[0]}'; script-src 'sha256-{_HASHES[1]}'; "
    "img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'"
)
ASSETS = {"STYLE": _STYLE, "SCRIPT": _SCRIPT, "CONTENT_POLICY": CONTENT_POLICY, "ICON": ICON}
