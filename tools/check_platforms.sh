#!/usr/bin/env bash
# On x86-64 Linux, builds the working tree for Arm Linux and for Windows. Then runs the main job and the compiler's
# tests under qemu and Wine. It needs micromamba, and Debian's qemu-user and wine64 or their like.
# Usage: tools/check_platforms.sh [arm] [windows]    (both by default; TESTS replaces pytest's arguments)
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(realpath -m "${WORK:-build/platforms}")
tests=${TESTS:-tests/compiler/llvm tests/runtime tests/jit/test_calls.py tests/test_random_control.py}
version=3.14 # it calls a function that Wine 8 lacks, so Wine must be newer
unset PYTHONPATH
[ -d "$work/tools" ] || { "${PYTHON:-python3}" -m venv "$work/tools" && "$work/tools/bin/pip" install -q ziglang; }

# A foreign Python from conda-forge, and beside it the foreign wheels and a copy of the source.
prepare() {
    local platform=$1 tags=$2
    prefix=$work/$platform site=$work/$platform-wheels/site-packages
    [ -d "$prefix" ] || CONDA_OVERRIDE_GLIBC=2.34 CONDA_OVERRIDE_WIN=10 \
        micromamba create -q -y -p "$prefix" --platform "$platform" -c conda-forge "python=$version" "${@:3}"
    if [ ! -d "$site/numpy" ]; then
        "$work/tools/bin/python" -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >"$work/requirements.txt"
        "$work/tools/bin/pip" install -q --no-compile --target "$site" --only-binary :all: --python-version $version \
            $(printf -- '--platform %s ' $tags) -r "$work/requirements.txt" colorama pytest scipy threadpoolctl
    fi
    rm -rf "$site/ndflow"
    cp -R src/ndflow "$site"
    rm -f "$site"/ndflow/runtime/*.so
}

# The flags are those of setup.py.
build() {
    "$work/tools/bin/python" -m ziglang cc -shared -O3 -std=gnu11 -fvisibility=hidden -fno-trapping-math \
        -ffp-contract=off -I"$site/numpy/_core/include" src/ndflow/runtime/*.c "$@"
}

check() {
    "$@" tools/main_job.py
    "$@" -m pytest -q -p no:cacheprovider $tests
}

for platform in ${@:-arm windows}; do
    echo "== $platform"
    case $platform in
    arm)
        prepare linux-aarch64 "manylinux_2_28_aarch64 manylinux_2_27_aarch64 manylinux2014_aarch64" \
            sysroot_linux-aarch64=2.28 libstdcxx
        build -target aarch64-linux-gnu.2.28 -fPIC -I"$prefix/include/python$version" -o "$site/ndflow/runtime/_native.so"
        # Tests start Python again as sys.executable, which has to lead through qemu too.
        cat >"$prefix/bin/emulated" <<END
#!/bin/sh
exec $(command -v qemu-aarch64) -cpu neoverse-n1 -L "$prefix/aarch64-conda-linux-gnu/sysroot" \\
    -E LD_LIBRARY_PATH="$prefix/lib:$prefix/aarch64-conda-linux-gnu/sysroot/lib64" -0 "\$0" "$prefix/bin/python" "\$@"
END
        chmod +x "$prefix/bin/emulated"
        check env PYTHONPATH="$site" "$prefix/bin/emulated"
        ;;
    windows)
        prepare win-64 win_amd64
        build -target x86_64-windows-gnu -I"$prefix/include" "$prefix/libs/python${version/./}.lib" \
            -o "$site/ndflow/runtime/_native.pyd"
        # Wine's own C library lacks functions that NumPy needs, and Python fails to start on a redirected file.
        check env PYTHONPATH="Z:$site" WINEPATH="Z:$prefix/Library/bin" WINEPREFIX="$work/wine" WINEDEBUG=-all \
            WINEDLLOVERRIDES="ucrtbase=n;mscoree,mshtml=" wine "$prefix/python.exe" < <(:) 2>&1 | cat
        ;;
    *) echo "unknown platform: $platform (choose from arm and windows)" >&2; exit 2 ;;
    esac
done
