"""Prints each section's tables. With --publish it also writes them, and their charts, into docs/."""

import argparse
import importlib
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import machine, reporting

#: These measure many programs, and take --only, --tiny and --limit.
SUITES = ("suite", "loops", "gradients", "sizes", "baseline")
SECTIONS = (
    "sigmoid",
    "model",
    "writes",
    "eager_calls",
    "derivatives",
    "scipy_calls",
    "opaque_calls",
    "tensorflow_interop",
    "xla",
    *SUITES,
)
MODULES = {"loops": "loop_suite"}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument(
    "sections", nargs="*", metavar="section", help=f"of {', '.join(SECTIONS)}; all by default"
)
parser.add_argument("--publish", action="store_true")
parser.add_argument("--only", nargs="+", default=[], metavar="program", help="measure just these programs")
parser.add_argument("--tiny", action="store_true", help="use tiny sizes, to check that a section runs")
parser.add_argument("--limit", type=int, default=40, help="the seconds that one measurement may take")
parser.add_argument("--against", type=Path, metavar="folder", help="another checkout's src, for `baseline`")
options = parser.parse_args()
sections = options.sections or [each for each in SECTIONS if each != "baseline" or options.against]
if unknown := set(sections) - set(SECTIONS):
    parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
if (options.only or options.tiny) and (options.publish or set(sections) - set(SUITES)):
    parser.error(f"--only and --tiny go with {', '.join(SUITES)}, and without --publish")
if "baseline" in sections and not (options.against and (options.against / "ndflow").is_dir()):
    parser.error("`baseline` needs --against with the folder that holds another built ndflow package")

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# These pin OpenBLAS to older kernels, which can halve NumPy's speed. NumPy has not been imported yet.
for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(variable, None)

if len(sections) == 1:
    (section,), folder = sections, reporting.DOCS if options.publish else Path("output")
    folder.mkdir(exist_ok=True)
    print(description := machine.describe(), end="\n\n", flush=True)
    module = importlib.import_module(f"benchmarks.{MODULES.get(section, section)}")
    text = module.run(folder, options) if section in SUITES else module.run(folder)
    print(text, end="\n\n")
    if options.publish:
        reporting.publish("machine", description)
        reporting.publish(section, text)
else:
    flags = ["--publish"] * options.publish + ["--tiny"] * options.tiny + [f"--limit={options.limit}"]
    flags += [f"--against={options.against}"] * bool(options.against)
    flags += ["--only", *options.only] * bool(options.only)
    # A process for each, since the peers have global settings.
    for section in sections:
        subprocess.run([sys.executable, "-m", "benchmarks", section, *flags], check=True)
