#!/bin/sh
# Installs the wheel that lies beside this script, while an image is built.
#   install-wheel.sh over-release RELEASE    in place of that release of vLLM, and of no other
#   install-wheel.sh into FOLDER PYTHON      into a new environment; PYTHON is a range, such as ">=3.11"
set -eu

wheel=$(ls "$(dirname "$0")"/*.whl)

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

over_release() {
    found=$(python3 -Ic 'import importlib.metadata as m; print(m.version("vllm"))' 2>/dev/null) || found=
    if [ "$found" != "$1" ]; then
        fail "The fork is pinned to vLLM $1, and this image has ${found:-no vLLM}." \
            "Use the official image of v$1, or install on this one with --base."
    fi
    # The official image has uv, with overrides that keep its own NCCL.
    if command -v uv >/dev/null; then
        uv pip install --no-cache --python "$(command -v python3)" --break-system-packages "$wheel"
    else
        python3 -m pip install --no-cache-dir "$wheel"
    fi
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
    "$bootstrap/bin/pip" install --quiet --no-cache-dir uv
    UV_PYTHON_INSTALL_DIR="$1-python" "$bootstrap/bin/uv" venv --no-cache --no-project --python "$2" "$1"
    "$bootstrap/bin/uv" pip install --no-cache --python "$1/bin/python" "$wheel"
    rm -rf "$bootstrap"
    # Finds a base that is too old for the wheel, and leaves bytecode for what every start imports.
    case $wheel in
    *.cpu[.-]*) modules="torch, vllm._C, vllm.v1.engine.async_llm" ;;
    *) modules="vllm.v1.engine.async_llm" ;;
    esac
    "$1/bin/python" -Ic "import $modules" ||
        fail "The wheel does not load on this base." "Use a base at least as new as the system that built the wheel."
}

use_index_settings
case ${1-} in
over-release) over_release "$2" ;;
into) into "$2" "$3" ;;
*) fail "There is no mode '${1-}'." "Use over-release or into." ;;
esac
