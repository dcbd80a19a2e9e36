"""Writes the sources of the modules, from FlashInfer's templates.

FlashInfer's own generator needs torch and a GPU's properties, so it cannot run where the reference
for `winbuild parity` is compiled. That runs this instead, as `python -m prebuilt.sources`.
"""

import os
from pathlib import Path

import jinja2

from prebuilt.module_set import Attention, Module, read_modules

ROOT = Path(__file__).resolve().parents[1]
GENERATED = ROOT / "build" / "generated"

_SAMPLING_SOURCES = ("sampling.cu", "renorm.cu", "flashinfer_sampling_binding.cu")
_C_TYPES = {
    "float16": "half",
    "bfloat16": "nv_bfloat16",
    "fp8_e4m3": "__nv_fp8_e4m3",
    "fp8_e5m2": "__nv_fp8_e5m2",
}
# The last arguments of paged_run, as flashinfer/prefill.py passes them.
_OPTIONAL_TENSORS = {
    "maybe_custom_mask": "uint8_t",
    "maybe_mask_indptr": "int32_t",
    "maybe_alibi_slopes": "float",
    "maybe_prefix_len_ptr": "uint32_t",
    "maybe_token_pos_in_items_ptr": "uint16_t",
    "maybe_max_item_len_ptr": "uint16_t",
    "maybe_k_cache_sf": "uint8_t",
    "maybe_v_cache_sf": "uint8_t",
}
_SCALARS = {
    "logits_soft_cap": "double",
    "sm_scale": "double",
    "rope_rcp_scale": "double",
    "rope_rcp_theta": "double",
    "token_pos_in_items_len": "int64_t",
}


def write_sources(module: Module) -> list[Path]:
    """Returns the files to compile. Those that are up to date keep their times."""
    if not isinstance(module, Attention):
        return [ROOT / "csrc" / name for name in _SAMPLING_SOURCES]
    template = (ROOT / "csrc" / "batch_prefill_customize_config.jinja").read_text("utf-8")
    folder = GENERATED / module.name
    config = jinja2.Template(template).render(template_values(module))
    write_if_changed(folder / "batch_prefill_config.inc", config)
    write_if_changed(folder / "module.cu", '#include "prebuilt/paged_attention.cuh"\n')
    return [folder / "module.cu"]


def template_values(module: Attention) -> dict[str, object]:
    """The sliding window is always compiled in. Without one, the window is the whole sequence."""
    soft_cap = str(module.soft_cap).lower()
    tensors, scalars = _OPTIONAL_TENSORS.items(), _SCALARS.items()
    return {
        "dtype_q": _C_TYPES[module.dtype],
        "dtype_kv": _C_TYPES[module.dtype if module.kv_cache == "auto" else module.kv_cache],
        "dtype_o": _C_TYPES[module.dtype],
        "idtype": "int32_t",
        "head_dim_qk": module.head_size,
        "head_dim_vo": module.head_size,
        "pos_encoding_mode": "PosEncodingMode::kNone",
        "use_sliding_window": "true",
        "use_logits_soft_cap": soft_cap,
        "use_fp16_qk_reduction": "false",
        "use_token_head_sf": "false",
        "paged_kv_stride_mode": "equal",
        "variant_name": f"DefaultAttention<use_custom_mask, true, {soft_cap}, false>",
        "variant_decl": "#include<flashinfer/attention/variants.cuh>",
        "additional_params_decl": "".join(
            [f"{kind}* {name};\n" for name, kind in tensors]
            + [f"{kind} {name};\n" for name, kind in scalars]
        ),
        "additional_func_params": "".join(
            [f", Optional<ffi::Tensor> {name}" for name, _ in tensors]
            + [f", {kind} {name}" for name, kind in scalars]
        ),
        "additional_params_setter": " \\\n".join(
            [
                f"params.{name} = {name} ? "
                f"static_cast<{kind}*>({name}.value().data_ptr()): nullptr;"
                for name, kind in tensors
            ]
            + [f"params.{name} = {name};" for name, _ in scalars]
        ),
    }


def write_if_changed(path: Path, text: str) -> None:
    if not path.is_file() or path.read_bytes() != text.encode():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


if __name__ == "__main__":
    for each in read_modules(os.environ):
        write_sources(each)
