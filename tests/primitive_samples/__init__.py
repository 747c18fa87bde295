"""For each primitive, functions that apply it, with their inputs. Each module here has a `SAMPLES`."""

import importlib
import pkgutil


def all_samples():
    samples = {}
    for module in pkgutil.iter_modules(__path__):
        for name, uses in importlib.import_module(f"{__name__}.{module.name}").SAMPLES.items():
            samples.setdefault(name, []).extend(uses)
    return samples
