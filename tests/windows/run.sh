#!/usr/bin/env bash
# Installs barcast into a Windows Python under Wine, as the README tells Windows users to, and runs scenario.py on it.
# Usage, from the project's root: run.sh LINUX_PYTHON [pytest's options]
set -euo pipefail
python=$1
shift
for tool in wine x86_64-w64-mingw32-gcc micromamba; do
    command -v $tool >/dev/null || {
        echo "This needs micromamba, and Debian's wine, wine64 and gcc-mingw-w64-x86-64-win32. $tool is missing." >&2
        exit 1
    }
done

export WINEPREFIX="${XDG_CACHE_HOME:-$HOME/.cache}/barcast-wine-$(cat .python-version)" WINEDEBUG=-all
# NumPy needs more of the C runtime than Wine has, so Python's own is used. Wine's OpenCL and C++ libraries are turned
# off, since a new Windows has neither.
export WINEDLLOVERRIDES="ucrtbase=n,b;opencl,msvcp140=n;mscoree,mshtml,winedbg.exe="
drive=$WINEPREFIX/drive_c
trap 'wineserver --kill || true' EXIT # ends only what runs in this prefix

if [ ! -e "$drive/ready" ]; then
    mkdir -p "$WINEPREFIX"
    wine winecfg -v win10
    micromamba create --yes --quiet --prefix "$drive/python" --platform win-64 --channel conda-forge "python=$(cat .python-version)"
    rm -rf "$drive/python/lib" # Linux's layout, which would hide Lib
    find "$drive/python" -name 'msvcp140*.dll' -delete # python.org's Python comes without them
    # Wine 8 lacks calls that these make, and Python works without them.
    rm "$drive/python/DLLs/_wmi.pyd"
    sed -i 's/hasattr(_winapi, "CopyFile2")/False/' "$drive/python/Lib/shutil.py"
    # Wheels built with Rust get random numbers from a library that Wine 8 lacks.
    x86_64-w64-mingw32-gcc -shared -x c - -ladvapi32 -o "$drive/windows/system32/bcryptprimitives.dll" <<'C'
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return SystemFunction036(data, size); }
C
    touch "$drive/ready"
fi

rm -rf "$drive/barcast"
mkdir "$drive/barcast"
cp -R README.md pyproject.toml constraints.txt client kernels model service "$drive/barcast"
(
    cd "$drive/barcast"
    [ -e "$drive/venv" ] || wine 'C:\python\python.exe' -m venv 'C:\venv'
    wine 'C:\venv\Scripts\python.exe' -m pip install --quiet --no-compile --constraint constraints.txt '.[postgres]'
) </dev/null 2>&1 | cat # Wine 8's Python cannot start on every kind of standard stream
"$python" -m pytest tests/windows/scenario.py "$@"
