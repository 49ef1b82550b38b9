# Shared by test-arm and test-windows. They set $root, an ignored directory, and define run_python.
# NATIVE_PYTHON is an interpreter that has Sidelong installed, and gives the expected results.
native_python=${NATIVE_PYTHON:-$PWD/.venv/bin/python}

install_host_packages() {
    if ! dpkg -s "$@" >/dev/null 2>&1; then
        sudo=$([ "$(id -u)" = 0 ] || echo sudo)
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
    fi
}

# install_wheels DIRECTORY PIP_ARGUMENT...: installs the dependencies on the first run, and this checkout on every run.
install_wheels() {
    target=$1
    shift
    rm -rf build "$root/wheel" "$target"/sidelong "$target"/sidelong-*
    python3 -m pip wheel --quiet --no-deps --wheel-dir "$root/wheel" .
    [ -d "$target/numba" ] && set -- --no-deps || set -- pytest hypothesis "$@"
    python3 -m pip install --quiet --upgrade --only-binary :all: --ignore-requires-python \
        --target "$target" "$@" "$root"/wheel/*.whl
}

# compare_detections MODEL...: fails unless the emulated command prints the same records as the native one.
compare_detections() {
    for model in "$@"; do
        set -- -m sidelong detect --model "$model" astronaut.jpg camera.jpg
        (cd assets && "$native_python" "$@") >"$root/expected.jsonl"
        (cd assets && run_python "$@") >"$root/actual.jsonl"
        diff --strip-trailing-cr "$root/expected.jsonl" "$root/actual.jsonl"
        echo "$model: the detections are identical"
    done
}
