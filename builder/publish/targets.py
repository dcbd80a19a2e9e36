"""Reads what a user typed for a place to publish to or serve from."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from builder.errors import InputError
from builder.publish.storage import Folder, Storage


def is_upload_api(target: str) -> bool:
    return target.lower().startswith(("https://", "http://"))


def open_storage(target: str, folder: str = "") -> Storage:
    """`folder` is inside the target."""
    target = target.strip().strip('"')
    if match := re.fullmatch(r"(?i:s3)://([\w.-]+)(/[^?#]*)?", target):
        from builder.publish.s3 import Bucket  # slow to import

        parts = (*(match[2] or "").split("/"), folder)
        return Bucket(match[1], "/".join(filter(None, parts)))
    if target.lower().startswith("file:"):
        address = urlsplit(target)
        share = f"//{address.netloc}" if address.netloc not in ("", "localhost") else ""
        target = url2pathname(share + address.path)
    if not target or re.match(r"\w{2,}://", target):
        raise InputError(
            f"{target or 'an empty name'}: not a folder or a bucket",
            r"Write one as D:\wheels, \\server\share\wheels or s3://bucket/prefix.",
        )
    return Folder(Path(os.path.normpath(Path(target).expanduser().absolute()), folder))
