# SPDX-License-Identifier: Apache-2.0
"""On Linux this is an extension inside vLLM. For Windows, a wheel of its own has the operator."""

import vllm_flash_attn  # noqa: F401
