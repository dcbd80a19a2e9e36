"""Tests of the plain files that FlashInfer's series adds, without FlashInfer or torch.

recipes/checks/flashinfer covers the patches and the compiled modules.
"""

import sys
import tomllib
from pathlib import Path

from packaging.version import Version

_CHECKOUT = Path(__file__).parents[3]
SERIES = max(_CHECKOUT.glob("patches/flashinfer-python/*"), key=lambda path: Version(path.name))
RECIPE = tomllib.loads(
    (_CHECKOUT / f"recipes/flashinfer-python-{SERIES.name}.toml").read_text("utf-8")
)
sys.path.append(str(SERIES / "files"))
