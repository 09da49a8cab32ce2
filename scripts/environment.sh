# Sourced by scripts/example and scripts/test: builds .environment/ if it is missing or outdated,
# and puts it on PATH with a workspace for PyTorch v2.7.1 in $WORKSPACE.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
ENVIRONMENT="$PWD/.environment"
WORKSPACE="$ENVIRONMENT/npubook.yaml"

build_environment() {
    local package_manager python="$ENVIRONMENT/bin/python"
    package_manager=$(type -P micromamba || type -P mamba || type -P conda || true)
    rm -rf "$ENVIRONMENT"
    if [ -n "$package_manager" ]; then
        echo "Building $ENVIRONMENT with $package_manager" >&2
        CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$package_manager" env create -q -p "$ENVIRONMENT" -f environment.yml >&2
    else
        echo "Building $ENVIRONMENT as a venv" >&2
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "npubook needs Python 3.11 or newer, or conda")'
        python3 -m venv "$ENVIRONMENT"
        "$python" -m pip install -q torch==2.7.1 numpy expecttest
    fi
    "$python" -m pip install -q -e '.[lab,cluster,dev]'
    "$python" -m pip install -q --no-deps --no-compile --target "$ENVIRONMENT/share/torch-npu" 'torch-npu==2.7.1.*' ||
        echo "There is no torch_npu wheel for this platform; its list of kernels will not be read." >&2
}

write_workspace() {
    local init=(npubook init --config "$WORKSPACE" --force --search "$ENVIRONMENT/" --version v2.7.1 --notes params/notes)
    if [ -n "${TORCH_NPU:-}" ]; then init+=(--torch-npu "$TORCH_NPU"); fi
    if [ -f "$ENVIRONMENT/.cloned" ] ||
        python -c 'import pathlib, sys; from npubook.workspace.versions import find_packaged_tests
sys.exit(not find_packaged_tests(pathlib.Path(sys.prefix)))'; then
        "${init[@]}" >&2
    else # a wheel does not include the test suite
        "${init[@]}" --clone --torch-npu-url '' ${PYTORCH_URL:+--pytorch-url "$PYTORCH_URL"} >&2
        touch "$ENVIRONMENT/.cloned"
    fi
}

checksum="$PWD $(cat environment.yml pyproject.toml scripts/environment.sh | cksum)"
if [ "$(cat "$ENVIRONMENT/.checksum" 2>/dev/null)" != "$checksum" ]; then
    build_environment
    echo "$checksum" >"$ENVIRONMENT/.checksum"
fi
export PATH="$ENVIRONMENT/bin:$PATH"
# With PYTHONDONTWRITEBYTECODE set, every process would compile an editable install again.
python -m compileall -q lib
write_workspace
