"""Makes GGUF files with llama.cpp's converter and quantizer, and records llama.cpp's answers.

Run it on Linux, with a Python that has torch, transformers, gguf and sentencepiece.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from .originals import FAMILIES, write_original
from .reference import record_answers

_TYPES = ("Q4_K_M", "Q5_K_M", "Q8_0", "IQ4_XS")
_WIDTH, _SMALL_WIDTH = 512, 64
_SMALL = {"llama": "Q8_0", "qwen2": "Q5_1", "qwen3": "Q5_0", "gemma3": "Q4_0"}
_SPLIT = "llama"  # its first file is also made in parts


def _run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(done.stderr[-3000:])


def _make(args: argparse.Namespace, name: str, original: Path, scratch: Path) -> None:
    programs, converted = args.llama_cpp, scratch / f"{name}.gguf"
    converter = (sys.executable, programs / "convert_hf_to_gguf.py")
    _run(*converter, original, "--outtype", "bf16", "--outfile", converted)
    for number, kind in enumerate([_SMALL[name]] if args.small else _TYPES):
        file = args.out / f"{name}-{kind}.gguf"
        _run(programs / "llama-quantize", converted, file, kind)
        if name == _SPLIT and number == 0:
            _run(
                programs / "llama-gguf-split", "--split-max-tensors", 12, file, file.with_suffix("")
            )
            file.unlink()
            [file] = args.out.glob(f"{file.stem}-00001-of-*.gguf")
        record_answers(programs / "llama-server", file)
        print(file, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ci.gguf", description=__doc__)
    add = parser.add_argument
    add("families", nargs="*", help=f"some of {', '.join(FAMILIES)} and real; default: all")
    add("--llama-cpp", type=Path, required=True, help="the folder of its programs and converter")
    add("--model", type=Path, required=True, help="SmolLM2's folder, for the family `real`")
    add("--out", type=Path, required=True, help="the folder to write")
    add("--small", action="store_true", help="make the small files that winbuild verify uses")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    width = _SMALL_WIDTH if args.small else _WIDTH
    for name in args.families or (_SMALL if args.small else (*FAMILIES, "real")):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, name)
            if name != "real":
                write_original(name, width, args.model, folder)
            _make(args, name, args.model if name == "real" else folder, Path(scratch))


if __name__ == "__main__":
    main()
