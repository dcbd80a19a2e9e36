"""The `deepspeed` command trains a small model with ZeRO-Offload, as torch.optim.AdamW does.

It uses the GPU if there is one. The command runs this file again, with --local_rank.
"""

import copy
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

STEPS = 5
OPTIONS = {"lr": 0.01, "weight_decay": 0.1}
CONFIG = {
    "train_batch_size": 8,
    "optimizer": {"type": "AdamW", "params": OPTIONS},
    "gradient_clipping": 0,
    "zero_optimization": {
        "stage": 2,
        "offload_optimizer": {"device": "cpu"},
        "reduce_bucket_size": 10_000,
        "allgather_bucket_size": 10_000,
    },
}


def train() -> None:
    import deepspeed
    import torch

    # Through a file, because torch's TCP store listens on every address.
    deepspeed.init_distributed(
        init_method="file:///" + Path("store").absolute().as_posix(), rank=0, world_size=1
    )
    torch.manual_seed(0)
    nn = torch.nn
    reference = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1))
    optimizer = torch.optim.AdamW(reference.parameters(), **OPTIONS)
    model = copy.deepcopy(reference)
    engine, *_ = deepspeed.initialize(
        model=model, model_parameters=model.parameters(), config=CONFIG
    )

    def step(batch: Any) -> None:
        engine.backward(engine(batch.to(engine.device)).square().mean())
        engine.step()

    for _ in range(STEPS):
        batch = torch.randn(8, 16)
        step(batch)
        optimizer.zero_grad()
        reference(batch).square().mean().backward()
        optimizer.step()
    engine.save_checkpoint("checkpoint")
    step(torch.randn(8, 16))  # which loading must undo
    engine.load_checkpoint("checkpoint")
    torch.testing.assert_close(model.cpu().state_dict(), reference.state_dict(), rtol=0, atol=1e-4)
    facts = {"device": engine.device.type, "optimizer": type(engine.basic_optimizer).__name__}
    Path("facts.json").write_text(json.dumps(facts), "utf-8")


def main() -> None:
    subprocess.run(["deepspeed", "--num_gpus=1", __file__], input=b"", check=True)
    facts = json.loads(Path("facts.json").read_bytes())
    if facts["optimizer"] != "DeepSpeedCPUAdam":
        sys.exit(f"the compiled optimizer was not used: {facts}")
    print("RESULT", json.dumps(facts | {"steps": STEPS}))


if __name__ == "__main__":
    if sys.argv[1:]:
        train()
    else:
        main()
