# SPDX-License-Identifier: Apache-2.0
"""Paths as Windows users give them: in quotes, with either slash, or where backslashes escape."""

import difflib
import ntpath
import os
import re
import sys
from pathlib import Path

# What Python, JSON and YAML make of a backslash before a letter. No file name has these.
_ESCAPES = str.maketrans(
    {
        character: f"\\{letter}"
        for character, letter in zip("\a\b\t\n\v\f\r\x1b\0", "abtnvfre0", strict=True)
    }
)
_ROOTED = re.compile(r"[A-Za-z]:[\\/]|\\\\|(\.\.?|~|%\w+%)[\\/]")
_URL = re.compile(r"[A-Za-z][\w+.-]+://")
# name, owner/name, and the forms that select a GGUF file: owner/name:Q4_K_M, owner/name/a.gguf
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+(:[\w-]+|/[\w./-]+\.gguf)?)?", re.ASCII | re.IGNORECASE)
# A whole value in double quotes, in JSON or YAML. A path has none of the characters left out.
_QUOTED_VALUE = re.compile(r'[:,\[{-]\s{0,80}"([^"<>|*{}\n]*)"(?=[ \t]*([,:\]}#\r\n]|$))')


def _is_unescaped_path(value: str) -> bool:
    if all(len(run) % 2 == 0 for run in re.findall(r"\\+", value)):
        return False
    path = re.sub(r"^[\w.-]+=", "", value)  # as in --lora-modules name=path
    first_folder = re.split(r"[\\/]", path)[0]
    return bool(_ROOTED.match(path) or (first_folder.strip() and _is_folder(first_folder)))


def escape_quoted_paths(document: str) -> str:
    """Double the backslashes of the paths that were pasted into JSON or YAML as they are.

    Explorer's "Copy as path" adds double quotes, within which both formats read `\\n` as a line
    break. A value whose backslashes are already doubled stays as it is.
    """

    def escape(match: re.Match[str]) -> str:
        return match[0].replace("\\", "\\\\") if _is_unescaped_path(match[1]) else match[0]

    return _QUOTED_VALUE.sub(escape, document)


def _as_meant(name: str) -> str:
    """`name` with its backslashes back, and without the quotes that a shell left on it."""
    return name.translate(_ESCAPES).strip(" ").strip("\"'")


def _is_folder(name: str) -> bool:
    return os.path.isdir(name)  # noqa: PTH112 - Path.is_dir raises on some names


def _exists(name: str) -> bool:
    return os.path.exists(name)  # noqa: PTH110 - Path.exists raises on some names


def is_path(name: str) -> bool:
    """Whether `name` can only be a path, and not a URL or a model of the Hugging Face Hub."""
    return bool(name) and not (_URL.match(name) or _HUB_NAME.fullmatch(name))


def suggest_existing(name: str) -> str:
    """A sentence that names a path which exists and is spelled much like `name`, or nothing."""
    missing = Path(name)
    while missing.parent != missing and not _exists(str(missing.parent)):
        missing = missing.parent
    try:
        siblings = {path.name.lower(): path for path in missing.parent.iterdir()}
    except (OSError, ValueError):
        return ""
    for close in difflib.get_close_matches(missing.name.lower(), siblings, cutoff=0.75):
        if _exists(str(candidate := siblings[close] / Path(name).relative_to(missing))):
            return f" Did you mean {candidate}?"
    return ""


def find_model(name: str) -> str:
    """The model that the user meant by `name`. Raises if that is a path which does not exist."""
    is_redirected = "VLLM_MODEL_REDIRECT_PATH" in os.environ
    if sys.platform != "win32" or is_redirected or not is_path(name) or _exists(name):
        return name
    meant = name.strip() if _exists(name.strip()) else _as_meant(name)
    meant = ntpath.expandvars(ntpath.expanduser(meant))
    # A folder of GGUF files can be followed by the quantization to choose.
    if not is_path(meant) or _exists(re.sub(r"(?<=\w\w):[\w-]+$", "", meant)):
        return meant
    advice = suggest_existing(meant)
    if not advice and meant.count("\\") == 1 and not is_path(slashed := meant.replace("\\", "/")):
        advice = f" If you meant a model of the Hugging Face Hub, write {slashed}."
    kind = "file" if meant.lower().endswith(".gguf") else "folder"
    where = "" if _ROOTED.match(meant) and meant[0] != "." else f" in {Path.cwd()}"
    raise ValueError(
        f"The {kind} {meant} does not exist{where}."
        + (advice or " Give the folder that holds the model's config.json.")
    )


def _spelling(name: str) -> str:
    path = ntpath.normpath(ntpath.join(Path.cwd(), _as_meant(name))).lower()
    return re.sub(r"^\\\\\?\\(unc(\\))?", r"\2\2", path).rstrip("\\")


def is_same_model(served: str, requested: str) -> bool:
    """Whether a client's name for a model is the served name, or another spelling of its path.

    `requested` is only compared as text. Opening it would let a client make the server connect
    to a file share.
    """
    if served == requested:
        return True
    if sys.platform != "win32" or not requested or not (is_path(served) or _is_folder(served)):
        return False
    return _spelling(requested) in (_spelling(served), _spelling(os.path.realpath(served)))
