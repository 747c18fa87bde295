"""What the figures were measured on."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

LIBRARIES = {"numpy": "NumPy", "numba": "Numba", "jax": "JAX", "torch": "PyTorch", "tensorflow": "TensorFlow"}


def describe():
    import numpy  # noqa: F401  (loads the BLAS)
    from threadpoolctl import threadpool_info

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    installed = {each.name.lower().removesuffix("_cpu"): each.version for each in metadata.distributions()}
    versions = [f"{title} {installed[name]}" for name, title in LIBRARIES.items() if name in installed]
    kernels = [
        f"{each['internal_api']} {each['version']} with its {each.get('architecture', 'own')} kernels"
        for each in threadpool_info()
        if each["user_api"] == "blas"
    ]
    return (
        f"**Machine.** {len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{platform.system()}, Python {platform.python_version()}, {', '.join(versions)}.\n"
        f"NumPy's BLAS is {kernels[0] if kernels else 'unknown'}."
    )
