#!/usr/bin/env bash
# Installs the last commit in new environments outside the checkout, and runs the main job in each.
# Usage: tools/check_installs.sh [wheel] [lowest] [tensorflow] [git]    (all by default; PYTHON picks the interpreter)
set -euo pipefail

python=${PYTHON:-python3}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet "$(dirname "$0")/.." "$work/clone"
cp "$(dirname "$0")/main_job.py" "$work"
cd "$work"
unset PYTHONPATH
"$python" -m venv builder

install() {
    "$python" -m venv --without-pip "$1"
    builder/bin/pip --python "$1/bin/python" install --quiet --no-compile "${@:2}"
}

# PATH holds the environment alone, so the job can find no compiler.
run_job() {
    echo -n "$1 "
    PATH="$work/$1/bin" NDFLOW_CACHE_DIR="$work/$1/kernels" "$1/bin/python" main_job.py "${@:2}"
}

build_wheel_from_sdist() {
    [ -d dist ] && return
    builder/bin/pip install --quiet build
    builder/bin/python -m build --outdir dist clone >build.log 2>&1 || { cat build.log; exit 1; }
}

lowest_versions() {
    "$python" -c 'import tomllib
project = tomllib.load(open("clone/pyproject.toml", "rb"))["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["tensorflow"]:
    print(requirement.replace(">=", "=="))'
}

for way in ${@:-wheel lowest tensorflow git}; do
    options=
    case $way in
    wheel)
        build_wheel_from_sdist
        install wheel --only-binary :all: dist/*.whl
        ;;
    lowest)
        build_wheel_from_sdist
        lowest_versions >lowest.txt
        install lowest --only-binary :all: --constraint lowest.txt dist/*.whl
        ;;
    tensorflow)
        # The extra must leave the oldest TensorFlow that it admits as it is.
        build_wheel_from_sdist
        lowest_versions >lowest.txt
        install tensorflow --only-binary :all: --constraint lowest.txt tensorflow numpy
        install tensorflow --only-binary :all: "$(echo dist/*.whl)[tensorflow]"
        builder/bin/pip --python tensorflow/bin/python freeze | grep "^$(grep ^tensorflow lowest.txt)"
        options=--tensorflow
        ;;
    git) install git "git+file://$work/clone" ;;
    *) echo "unknown way to install: $way (choose from wheel, lowest, tensorflow and git)" >&2; exit 2 ;;
    esac
    run_job "$way" $options
done
