"""DeepSpeed's compiled CPU optimizers give the parameters that torch's give."""

import json
from functools import partial
from typing import Any

import torch
from deepspeed.ops.adagrad import DeepSpeedCPUAdagrad
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops.lion import DeepSpeedCPULion
from references import Lion, compare

# Scalar code alone, and then every width of the vector code with a scalar rest.
SIZES = (7, 1000 * 64 + 32 + 8 + 3)
OPTIONS: dict[str, Any] = {"lr": 0.05, "weight_decay": 0.1}


def main() -> None:
    adamw = partial(DeepSpeedCPUAdam, **OPTIONS), partial(torch.optim.AdamW, **OPTIONS)
    pairs = {
        "AdamW": adamw,
        "Adam": (partial(adamw[0], adamw_mode=False), partial(torch.optim.Adam, **OPTIONS)),
        "Adagrad": (partial(DeepSpeedCPUAdagrad, lr=0.05), partial(torch.optim.Adagrad, lr=0.05)),
        "Lion": (partial(DeepSpeedCPULion, **OPTIONS), partial(Lion, **OPTIONS)),
    }
    differences = {
        name: max(compare(*pair, size) for size in SIZES) for name, pair in pairs.items()
    }
    for dtype in (torch.float16, torch.bfloat16):
        # A value that is half-way between two may be rounded either way.
        tolerance = 2 * torch.finfo(dtype).eps
        differences[f"AdamW, {dtype}"] = compare(
            *adamw, SIZES[-1], dtype=dtype, tolerance=tolerance
        )
    facts = {name: f"within {difference:.1e}" for name, difference in differences.items()}
    print("RESULT", json.dumps(facts))


if __name__ == "__main__":
    main()
