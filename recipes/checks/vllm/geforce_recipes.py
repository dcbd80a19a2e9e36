"""The options for an RTX 5090 in recipes/models of upstream's sdist, each with a model of its kind.

The recipes for an RTX 4090 set only sizes.
"""

import shlex
from typing import Any, NamedTuple


class Recipe(NamedTuple):
    case: str
    words: str = ""
    refusal: str | None = None

    def options(self) -> dict[str, Any]:
        """Give what these words change, as vLLM's own parser reads them."""
        from vllm import EngineArgs
        from vllm.utils.argparse_utils import FlexibleArgumentParser

        parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
        given, plain = (vars(parser.parse_args(words)) for words in (shlex.split(self.words), []))
        return {name: value for name, value in given.items() if value != plain[name]}


_SCHEDULING = "--enable-prefix-caching --enable-chunked-prefill --async-scheduling"
_QWEN = (
    f"--trust-remote-code --kv-cache-dtype fp8 --max-num-seqs 8 --skip-mm-profiling {_SCHEDULING} "
    """--attention-config '{"use_trtllm_attention": true}'"""
)
_QWEN_EXPERTS = (
    f"{_QWEN} --attention-backend flashinfer --quantization modelopt_fp4 --block-size 128 "
    "--moe-backend marlin --max-model-len 65536 --max-num-batched-tokens 8192"
)
_DRAFTS = '{"method": "mtp", "num_speculative_tokens": 4, "moe_backend": "flashinfer_cutlass"}'
_GEMMA = "--max-num-batched-tokens 4096 --max-num-seqs 4"
RECIPES = {
    "gemma-4-26B-A4B-fp8": Recipe("gemma4-moe+fp8", "--max-model-len 131072 --max-num-seqs 1"),
    "gemma-4-26B-A4B-nvfp4": Recipe("gemma4-moe+nvfp4", _GEMMA),
    "gemma-4-26B-A4B-nvidia": Recipe(
        "gemma4-moe+nvfp4+fp8-kv", f"{_GEMMA} --kv-cache-dtype fp8 {_SCHEDULING}"
    ),
    "Qwen3.6-27B": Recipe(
        "qwen3.5+nvfp4+fp8-kv",
        f"{_QWEN} --attention-backend FLASHINFER --max-model-len 36608 "
        "--max-num-batched-tokens 4096",
    ),
    "Qwen3.6-35B-A3B": Recipe("qwen3.5-moe+nvfp4+fp8-kv", _QWEN_EXPERTS),
    "Qwen3.6-35B-A3B-mtp": Recipe(
        "qwen3.5-moe+nvfp4+fp8-kv+mtp",
        f"{_QWEN_EXPERTS} --speculative-config '{_DRAFTS}'",
        "Leave out moe_backend in --speculative-config",
    ),
    "Qwen3.8-27B": Recipe(
        "qwen3.5+nvfp4+fp8-kv", "--max-model-len 32768 --kv-cache-dtype fp8 --enforce-eager"
    ),
}
