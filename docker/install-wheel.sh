#!/bin/sh
# Installs the wheel that lies beside this script, while an image is built.
#   install-wheel.sh over-release RELEASE    in place of that release of vLLM, and of no other
#   install-wheel.sh into FOLDER PYTHON      into a new environment; PYTHON is a range, such as ">=3.11"
set -eu

here=$(dirname "$0")
wheel=$(ls "$here"/*.whl)

fail() {
    printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
    exit 1
}

use_index_settings() {
    if [ -s /run/secrets/index ]; then
        . /run/secrets/index
    fi
    if [ -s /run/secrets/certificates ]; then
        export PIP_CERT=/run/secrets/certificates SSL_CERT_FILE=/run/secrets/certificates
    fi
    if [ -s /run/secrets/client-certificate ]; then
        export PIP_CLIENT_CERT=/run/secrets/client-certificate SSL_CLIENT_CERT=/run/secrets/client-certificate
    fi
}

# version_of PYTHON PACKAGE prints nothing if the package is not installed.
version_of() {
    "$1" -Ic "import importlib.metadata as m; print(m.version('$2'))" 2>/dev/null || true
}

# FlashInfer's precompiled kernels are not on PyPI. vLLM serves without them, so this only warns.
download_kernels() {
    # UV_DEFAULT_INDEX would override the index that FlashInfer names.
    (unset UV_DEFAULT_INDEX && UV_NO_CACHE=1 PIP_NO_CACHE_DIR=1 "$1" download-kernels) && return
    echo "warning: vllm download-kernels failed." \
        "FlashInfer will compile its kernels at startup, or be off if the image has no nvcc." >&2
}

# This also leaves bytecode for what every start imports.
check_imports() {
    modules="vllm.v1.engine.async_llm, vllm.entrypoints.cli.serve"
    case $wheel in
    *.cpu[.-]*) modules="torch, vllm._C, $modules" ;;
    esac
    "$1" -Ic "import $modules" ||
        fail "The wheel does not load in this image." \
            "Fix the topic that the traceback names, or use a base as new as the system that built the wheel."
}

over_release() {
    found=$(version_of python3 vllm)
    if [ "$found" != "$1" ]; then
        fail "The fork is pinned to vLLM $1, and this image has ${found:-no vLLM}." \
            "Use the official image of v$1, or install on this one with --base."
    fi
    flashinfer=$(version_of python3 flashinfer-python)
    # The official image has uv, with overrides that keep its own NCCL.
    if command -v uv >/dev/null; then
        uv pip install --no-cache --python "$(command -v python3)" --break-system-packages "$wheel"
    else
        python3 -m pip install --no-cache-dir "$wheel"
    fi
    # FlashInfer refuses to load beside the kernels of another version, so here a failure is fatal.
    if [ "$(version_of python3 flashinfer-python)" != "$flashinfer" ]; then
        download_kernels vllm
        python3 -Ic 'import flashinfer' ||
            fail "The fork's FlashInfer does not fit this image's kernels." "Let the build reach flashinfer.ai."
    fi
    check_imports python3
}

into() {
    # Triton and torch.compile run a compiler while serving.
    if command -v apt-get >/dev/null; then
        apt-get update
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
            ca-certificates g++ libnuma1 python3 python3-dev python3-venv util-linux
        apt-get clean
        rm -rf /var/lib/apt/lists/*
    fi
    bootstrap=$(mktemp -d)
    python3 -m venv "$bootstrap" ||
        fail "This base has neither apt-get nor a python3 with venv." "Add Python, g++ and libnuma to it."
    "$bootstrap/bin/pip" install --quiet --no-cache-dir --require-hashes --requirement "$here/uv.txt"
    UV_PYTHON_INSTALL_DIR="$1-python" "$bootstrap/bin/uv" venv --no-cache --no-project --python "$2" "$1"
    "$bootstrap/bin/uv" pip install --no-cache --python "$1/bin/python" "$wheel"
    check_imports "$1/bin/python"
    if [ -n "$(version_of "$1/bin/python" flashinfer-python)" ]; then
        # The environment has no pip, and FlashInfer looks for uv on PATH.
        PATH="$bootstrap/bin:$PATH"
        download_kernels "$1/bin/vllm"
    fi
    rm -rf "$bootstrap"
}

use_index_settings
case ${1-} in
over-release) over_release "$2" ;;
into) into "$2" "$3" ;;
*) fail "There is no mode '${1-}'." "Use over-release or into." ;;
esac
