"""The processor that code is generated for."""

from __future__ import annotations

from typing import NamedTuple

_SSE4 = ("sse2", "sse4.2")
_AVX2 = (*_SSE4, "avx", "avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# LLVM cannot be asked which features a name implies, and it aborts on a name that it does not know.
_FEATURES_BY_CPU = {
    "x86-64": ("sse2",),
    "x86-64-v2": _SSE4,
    "x86-64-v3": _AVX2,
    "x86-64-v4": _AVX512,
    "nehalem": _SSE4,
    "sandybridge": (*_SSE4, "avx"),
    "haswell": _AVX2,
    "skylake": _AVX2,
    "skylake-avx512": _AVX512,
}


class Target(NamedTuple):
    """A processor's name and its features, as LLVM spells them: `Target("haswell", "-fma")`."""

    cpu: str
    features: str = ""

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    @property
    def is_arm(self) -> bool:
        return self.has("neon")

    @property
    def has_avx512(self) -> bool:
        return self.has("avx512bw") and self.has("avx512dq") and self.has("avx512vl")

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or self.is_arm

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.is_arm

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_avx512 else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.has_avx512 or self.is_arm else 16


def host_target(triple: str, cpu: str, features: str) -> Target:
    """The target that LLVM reports. Every 64-bit Arm has NEON, but on macOS LLVM may list no feature."""
    target = Target(cpu, features)
    if triple.startswith(("aarch64", "arm64")) and not target.is_arm:
        return Target(cpu, f"{features},+neon".lstrip(","))
    return target


def spell_out(target: Target, host: Target) -> Target:
    """The target with the features that its name implies, once it is known that the host can run it."""
    if target == host:
        return host
    if target.cpu in _FEATURES_BY_CPU:
        changes = [f"+{feature}" for feature in _FEATURES_BY_CPU[target.cpu]]
    elif target.cpu == host.cpu:
        changes = host.features.split(",")
    else:
        known = ", ".join(sorted({host.cpu, *_FEATURES_BY_CPU}))
        raise ValueError(f"cannot generate code for the processor {target.cpu!r}; choose one of {known}")
    signs = {change[1:]: change[0] for change in changes + target.features.split(",") if change}
    # Without one of these LLVM also drops those that build on it.
    for index, feature in enumerate(_AVX512):
        if signs.get(feature) == "-" and feature != "bmi2":
            dependants = _AVX512[index:] if feature in ("sse4.2", "avx") else _AVX512[-4:]
            signs.update(dict.fromkeys(dependants, "-"))
    missing = [feature for feature, sign in signs.items() if sign != "-" and not host.has(feature)]
    if missing:
        raise ValueError(f"this machine cannot run code for {target.cpu!r}: it lacks {', '.join(missing)}")
    return Target(target.cpu, ",".join(sign + feature for feature, sign in signs.items()))
