#!/usr/bin/env bash
# Builds the extension in place for an interpreter that pip would refuse, and runs the main job from src/.
# Usage: PYTHON=/path/to/python3.12 tools/check_source_tree.sh
set -euo pipefail
cd "$(dirname "$0")/.."

if [ -z "${PYTHON:-}" ]; then
    echo "Skipping the main job on Python 3.12, which is not installed."
    exit
fi
environment=.venv-source-tree
[ -d $environment ] || "$PYTHON" -m venv $environment
$environment/bin/python -c 'import tomllib
settings = tomllib.load(open("pyproject.toml", "rb"))
print(*settings["build-system"]["requires"], *settings["project"]["dependencies"], sep="\n")' |
    $environment/bin/pip install --quiet --requirement /dev/stdin
$environment/bin/python setup.py --quiet build_ext --inplace
$environment/bin/python -m compileall -q src benchmarks
PYTHONPATH=src $environment/bin/python tools/main_job.py
