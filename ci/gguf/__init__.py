"""Makes GGUF files with llama.cpp, and records its answers, for the check `answers.py`."""
