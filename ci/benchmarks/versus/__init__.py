"""Times vLLM beside llama.cpp over HTTP. It runs on any Python, and needs no winbuild."""
