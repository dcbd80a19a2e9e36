# SPDX-License-Identifier: Apache-2.0
"""Serves GGUF files with vLLM.

vLLM calls `arguments` when it is given such a model, so other models do not pay for this package.
That finds the file, and `description` writes a folder that describes it as vLLM expects. In the
engine, `layers` keeps the weights in the file's blocks, and `loader` reads them.
"""
