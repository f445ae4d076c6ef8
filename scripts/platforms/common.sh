# Sourced by each platform's script, whose first argument is a scratch folder. They need Debian 12 on x86-64,
# with fresh package lists (apt-get update). Nothing is installed outside that folder, and it keeps the downloads.
set -euo pipefail

[ $# -ge 1 ] || { echo "Usage: $0 SCRATCH_FOLDER [CHECK...]" >&2; exit 2; }
HERE=$(cd "$(dirname "$0")" && pwd)
REPO=$(cd "$HERE/../.." && pwd)
PYTHON=$(realpath --no-symlinks "$(command -v "${PYTHON:-python3}")")
mkdir -p "$1"
cd "$1"
[ -O . ] || { echo "$1 belongs to another user." >&2; exit 2; }
shift
SCRATCH=$PWD
unset PYTHONPATH PYTHONDONTWRITEBYTECODE PYTHONOPTIMIZE

# once NAME COMMAND...: runs the command, unless it has succeeded in this folder before.
once() {
    local stamp=$SCRATCH/stamps/$1
    shift
    if [ ! -e "$stamp" ]; then
        "$@"
        mkdir -p "$SCRATCH/stamps"
        touch "$stamp"
    fi
}

# unpack FOLDER APT_OPTIONS_AND_PACKAGES...: Debian's packages, with what they need that is not installed.
unpack() {
    local folder=$1 options=() word
    shift
    for word in "$@"; do
        if [[ $word == -* ]]; then options+=("$word"); fi
    done
    local needed
    needed=$(apt-get --simulate --reinstall --no-install-recommends install "$@" | awk '/^Inst/ {print $2}')
    mkdir -p "debs/$folder"
    (cd "debs/$folder" && apt-get -qq "${options[@]}" download $needed)
    for word in "debs/$folder"/*.deb; do dpkg --extract "$word" "$folder"; done
}

# This checkout, as a user would install it, and an empty folder for the runs.
install_rltrain() {
    rm -rf code work
    mkdir work
    "$PYTHON" -m pip install --quiet --no-deps --target code "$REPO"
}

# install_libraries FOLDER TORCH_VERSION "EXTRAS AND OTHER PACKAGES" PIP_PLATFORM_OPTIONS...
# Pip reads a dependency's markers for this machine, not for the target. So Box2D is left out, and torch is
# fetched without its dependencies, which here would be gigabytes of CUDA.
install_libraries() {
    local folder=$1 torch=$2 more=$3
    shift 3
    "$PYTHON" - "$REPO/pyproject.toml" $more sympy networkx jinja2 fsspec setuptools > requirements.txt <<'END'
import sys, tomllib
project = tomllib.load(open(sys.argv[1], "rb"))["project"]
wanted = [each for each in project["dependencies"] if not each.startswith(("torch", "box2d"))]
for name in sys.argv[2:]:
    wanted += project["optional-dependencies"].get(name, [name])
print("\n".join(wanted))
END
    grep -v '^torch==' "$REPO/constraints.txt" > constraints.txt
    local wanted
    wanted=$(echo "$torch" | cat - requirements.txt constraints.txt | sha256sum)
    if [ "$wanted" = "$(cat "$folder/.installed" 2>/dev/null)" ]; then return; fi

    local target=(--quiet --only-binary=:all: --python-version 3.11 --find-links wheels "$@")
    # Hydra's parser has no wheel of its own.
    "$PYTHON" -m pip wheel --quiet --no-deps -w wheels --find-links wheels -c constraints.txt antlr4-python3-runtime
    "$PYTHON" -m pip download "${target[@]}" -d wheels --no-deps "torch==$torch"
    "$PYTHON" -m pip download "${target[@]}" -d wheels -c constraints.txt -r requirements.txt
    rm -rf "$folder"
    target+=(--no-index --no-compile --no-warn-conflicts --target "$folder")
    "$PYTHON" -m pip install "${target[@]}" -c constraints.txt -r requirements.txt
    "$PYTHON" -m pip install "${target[@]}" --no-deps "torch==$torch"
    echo "$wanted" > "$folder/.installed"
}
