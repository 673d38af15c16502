#!/bin/sh
# Makes a virtual environment with pip in it, and sees that there will be an OpenCL device.
# Usage: bootstrap.sh PYTHON FOLDER
set -eu
python=$1
venv=$2

fail() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Intel's runtime arrives with the Python packages, but only on x86-64. macOS has its own.
needs_driver() {
    [ "$(uname -s)" = Linux ] && [ "$(uname -m)" != x86_64 ] && [ -z "${OCL_ICD_VENDORS-}${OCL_ICD_FILENAMES-}" ] &&
        ! ls /etc/OpenCL/vendors/*.icd >/dev/null 2>&1
}

install_pocl() {
    problem="This machine has no OpenCL driver."
    install="apt-get install -y --no-install-recommends pocl-opencl-icd"
    command -v apt-get >/dev/null || fail "$problem Install your distribution's PoCL package, then run make again."
    sudo=$([ "$(id -u)" = 0 ] || echo sudo -n)
    $sudo true 2>/dev/null ||
        fail "$problem Install one, then run make again:" "  sudo apt-get update && sudo $install"
    echo "$problem Installing PoCL."
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive $install
}

# Debian's Python comes without ensurepip. Unpacking pip's package, rather than installing it, needs no root.
add_debians_pip() {
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    mkdir -p "$scratch/lists/partial"
    (
        cd "$scratch"
        set -- -qq -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch" -o APT::Sandbox::User="$(id -un)"
        apt-get "$@" update
        apt-get "$@" download python3-pip-whl ca-certificates
    ) || fail "Could not fetch pip. Install it, then run make again:" "  sudo apt-get install python3-venv"
    for package in "$scratch"/*.deb; do dpkg-deb --extract "$package" "$scratch"; done

    # Debian's pip relies on the system's certificates, which may be absent too. The pip that it installs has its own.
    if [ ! -e /etc/ssl/certs/ca-certificates.crt ]; then
        cat "$scratch"/usr/share/ca-certificates/mozilla/*.crt >"$scratch/certificates"
        export PIP_CERT="${PIP_CERT:-$scratch/certificates}"
    fi
    "$venv/bin/python" "$(echo "$scratch"/usr/share/python-wheels/pip-*.whl)/pip" install --quiet pip
}

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 14))' ||
    fail "barcast needs Python 3.14 or newer. If you have one by another name: make PYTHON=/path/to/python"
if needs_driver; then install_pocl; fi

if "$python" -c 'import ensurepip' 2>/dev/null; then
    "$python" -m venv "$venv"
else
    "$python" -m venv --without-pip "$venv"
    add_debians_pip
fi
