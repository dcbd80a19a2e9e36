"""Importing this package registers the operator torch.ops._vllm_fa2_C.varlen_fwd."""

import importlib

for _module in ("torch", "vllm_flash_attn._C"):  # torch loads the DLLs that the extension needs
    importlib.import_module(_module)
