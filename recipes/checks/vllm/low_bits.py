"""Rounds a model's linear layers to a low-bit format, for vLLM and for the reference."""

import json
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

# A layer's tensors by the end of their names, and the weights that they stand for in float32.
Rounded = tuple[dict[str, Any], Any]
_FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def _words(values: Any, bits: int) -> Any:
    """Pack each row's values into 32-bit words, from the lowest bit on."""
    stream = (values.long()[..., None] >> torch.arange(bits)) & 1
    return (stream.reshape(len(values), -1, 32) << torch.arange(32)).sum(-1).int()


def _steps(weight: Any, bits: int, group: int, is_symmetric: bool) -> tuple[Any, Any, Any, Any]:
    """Give the steps, the scales and the zero points with the inputs first, and the weights."""
    outputs, inputs = weight.shape
    groups, top = weight.t().reshape(-1, group, outputs), 2**bits - 1
    low, high = groups.aminmax(dim=1, keepdim=True)
    span = 2 * torch.maximum(-low, high) if is_symmetric else high - low
    scales = (span / top).clamp(min=1e-4).bfloat16().float()  # exact in both 16-bit types
    zeros = torch.full_like(scales, 2 ** (bits - 1)) if is_symmetric else (-low / scales).round()
    steps = ((groups / scales).round() + zeros).clamp(0, top)
    plain = ((steps - zeros) * scales).reshape(inputs, outputs).t()
    return steps.reshape(inputs, outputs), scales[:, 0].half(), zeros[:, 0], plain


def _gptq(weight: Any, bits: int, group: int = 128) -> Rounded:
    steps, scales, zeros, plain = _steps(weight, bits, group, is_symmetric=True)
    tensors = {".qweight": _words(steps.t(), bits).t(), ".qzeros": _words(zeros - 1, bits)}
    return tensors | {".scales": scales}, plain


def _awq(weight: Any) -> Rounded:
    steps, scales, zeros, plain = _steps(weight, 4, 128, is_symmetric=False)

    def interleaved(values: Any) -> Any:
        return _words(values.unflatten(1, (-1, 4, 2)).transpose(2, 3).flatten(1), 4)

    return {".qweight": interleaved(steps), ".qzeros": interleaved(zeros), ".scales": scales}, plain


def _fp8_blocks(weight: Any) -> Rounded:
    blocks = weight.unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
    scales = (blocks.abs().amax((1, 3), keepdim=True) / 448).log2().ceil().exp2()
    values = (blocks / scales).to(torch.float8_e4m3fn)
    tensors = {".weight": values.reshape(weight.shape), ".weight_scale_inv": scales[:, 0, :, 0]}
    return tensors, (values.float() * scales).reshape(weight.shape)


def _compressed_int4(weight: Any) -> Rounded:
    steps, scales, _, plain = _steps(weight, 4, 32, is_symmetric=True)
    tensors = {".weight_packed": _words(steps.t(), 4), ".weight_scale": scales.t().bfloat16()}
    return tensors | {".weight_shape": torch.tensor(weight.shape)}, plain


def _compressed_fp8(weight: Any) -> Rounded:
    scales = (weight.abs().amax(1, keepdim=True) / 448).log2().ceil().exp2()
    values = (weight / scales).to(torch.float8_e4m3fn)
    return {".weight": values, ".weight_scale": scales.bfloat16()}, values.float() * scales


def _fp4(groups: Any, scales: Any) -> tuple[Any, Any]:
    """Give the bytes of two values each, and what they stand for."""
    sizes = torch.bucketize((groups / scales).abs().contiguous(), (_FP4[1:] + _FP4[:-1]) / 2)
    codes = (sizes + 8 * (groups < 0)).to(torch.uint8)
    plain = _FP4[sizes] * groups.sign() * scales
    return codes[..., ::2] | codes[..., 1::2] << 4, plain.flatten(-2)


def _nvfp4(weight: Any) -> Rounded:
    groups, overall = weight.unflatten(1, (-1, 16)), 2.0**-12  # which fused layers must share
    scales = (groups.abs().amax(-1, keepdim=True) / 6 / overall).to(torch.float8_e4m3fn)
    codes, plain = _fp4(groups, scales.float() * overall)
    tensors = {".weight": codes.flatten(1), ".weight_scale": scales[..., 0]}
    factors = {".weight_scale_2": torch.tensor(overall), ".input_scale": torch.tensor(2.0**-7)}
    return tensors | factors, plain


def _mxfp4(weight: Any) -> Rounded:
    """For gpt-oss, which keeps all experts in one tensor, with the inputs first."""
    groups = weight.transpose(1, 2).unflatten(2, (-1, 32))
    exponents = (groups.abs().amax(-1, keepdim=True) / 6).log2().ceil()
    codes, plain = _fp4(groups, exponents.exp2())
    scales = (exponents[..., 0] + 127).to(torch.uint8)
    return {"_blocks": codes, "_scales": scales}, plain.transpose(1, 2)


@dataclass(frozen=True)
class Format:
    round: Callable[[Any], Rounded]
    config: dict[str, Any]
    layers: str = r"(?!mtp\.).*_proj\.weight"
    others: str | None = None  # the key of the configuration that lists the other linear layers


def gptq(group: int) -> Format:
    config = {"quant_method": "gptq", "bits": 4, "sym": True, "desc_act": False}
    return Format(partial(_gptq, bits=4, group=group), config | {"group_size": group})


def _autoround(bits: int) -> Format:
    config = {"quant_method": "auto-round", "bits": bits, "group_size": 128, "sym": True}
    packing = {"data_type": "int", "packing_format": "auto_round:auto_gptq"}
    return Format(partial(_gptq, bits=bits), config | packing)


def _compressed(round_: Callable[[Any], Rounded], layout: str, **scheme: Any) -> Format:
    """A format of compressed-tensors, which llm-compressor writes."""
    config = {"quant_method": "compressed-tensors", "quantization_status": "compressed"}
    groups = {"group_0": {"targets": ["Linear"], **scheme}}
    return Format(round_, config | {"format": layout, "config_groups": groups}, others="ignore")


_E4M3 = {"num_bits": 8, "type": "float"}
FORMATS = {
    "awq": Format(
        _awq,
        {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True},
        others="modules_to_not_convert",
    ),
    "gptq": gptq(128),
    "autoround": _autoround(4),
    "3-bit": _autoround(3),
    "fp8": Format(
        _fp8_blocks,
        {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
        others="modules_to_not_convert",
    ),
    "compressed-int4": _compressed(
        _compressed_int4,
        "pack-quantized",
        weights={"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32},
    ),
    "compressed-fp8": _compressed(
        _compressed_fp8,
        "float-quantized",
        weights=_E4M3 | {"strategy": "channel"},
        input_activations=_E4M3 | {"strategy": "token", "dynamic": True},
    ),
    "nvfp4": Format(
        _nvfp4,
        {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16},
        others="ignore",
    ),
    "mxfp4": Format(_mxfp4, {"quant_method": "mxfp4"}, r".*\.experts\.\w+_proj"),
}


def _round_each_expert(name: str, stacked: Any, form: Format) -> Rounded:
    """Gemma 4 keeps all experts in one tensor, and quantizers give each its own layers."""
    experts, _, kind = name.rpartition(".")
    layers = ("gate_proj", "up_proj") if kind == "gate_up_proj" else (kind,)
    tensors: dict[str, Any] = {}
    plain = []
    for number, expert in enumerate(stacked):
        for layer, weight in zip(layers, expert.chunk(len(layers)), strict=True):
            ends, values = form.round(weight)
            tensors |= {f"{experts}.{number}.{layer}{end}": value for end, value in ends.items()}
            plain.append(values)
    return tensors, torch.cat(plain).reshape(stacked.shape)


def quantize(model: Path, form: Format, rounded: Path, reference: Path) -> None:
    """Write the rounded model twice: in the format, and with ordinary weights."""
    packed: dict[str, Any] = {}
    plain: dict[str, Any] = {}
    others = {"lm_head"}  # which has no tensor of its own where it is tied
    for name, weight in load_file(model / "model.safetensors").items():
        if re.fullmatch(form.layers, name):
            tensors, plain[name] = form.round(weight.float())
            packed |= {name.removesuffix(".weight") + end: value for end, value in tensors.items()}
        elif ".experts." in name and re.fullmatch(form.layers, f"{name}.weight"):
            tensors, plain[name] = _round_each_expert(name, weight.float(), form)
            packed |= tensors
        else:
            packed[name] = plain[name] = weight
            if weight.ndim == 2:
                others.add(name.removesuffix(".weight"))
    for folder, weights in ((rounded, packed), (reference, plain)):
        shutil.copytree(model, folder, ignore=shutil.ignore_patterns("*.safetensors"))
        contiguous = {name: tensor.contiguous() for name, tensor in weights.items()}
        save_file(contiguous, folder / "model.safetensors", metadata={"format": "pt"})
    method = form.config | ({form.others: sorted(others)} if form.others else {})
    config = json.loads((model / "config.json").read_bytes()) | {"quantization_config": method}
    (rounded / "config.json").write_text(json.dumps(config), encoding="utf-8")
