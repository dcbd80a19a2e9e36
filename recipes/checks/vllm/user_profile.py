"""What it takes to install a package in the profile of a user with a foreign name."""

import os
import shutil

# No single code page has both Chinese and Devanagari letters.
USER = "李明 देव"


def link_or_copy(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)
