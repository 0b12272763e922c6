# What .ci/windows and .ci/macos share. They source it in the repository's root.
. .ci/debian.sh
export PIP_DISABLE_PIP_VERSION_CHECK=1
tools=$PWD/build/platform-tools

# Sets `zig` to the release that pyproject.toml asks for on Windows.
install_tools() {
  [ -d "$tools" ] || python3 -m venv "$tools"
  "$tools/bin/pip" install --quiet "$(grep -om1 'ziglang[^;]*' pyproject.toml)" \
    "$(grep mypy .ci/lint.txt)" nanobind numpy
  zig=$("$tools/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')/zig
}

# conda_python PLATFORM PREFIX VERSION
conda_python() {
  [ -d "$2" ] || micromamba create -qy -p "$2" --platform "$1" -c conda-forge "python=$3"
}

# check_python_side SYSTEM TARGET: the platform layer's types, and its copies of C structures.
check_python_side() {
  "$tools/bin/mypy" --strict --platform "$1" --follow-imports=silent --cache-dir "build/mypy-$1" \
    src/tensormap/_platform
  "$tools/bin/python" .ci/platforms/structures.py "$1" >"build/structures-$1.c"
  "$zig" cc -target "$2" -c "build/structures-$1.c" -o "build/structures-$1.o"
}
