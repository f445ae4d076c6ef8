#!/usr/bin/env bash
# Checks rltrain on Linux for ARM, emulated by qemu: scripts/platforms/arm.sh SCRATCH_FOLDER [CHECK...]
# Emulation shows nothing of speed. $PYTHON must be 3.11, since it compiles the bytecode.
source "$(dirname "$0")/common.sh"

TORCH=${TORCH:-2.10.0}  # the oldest that rltrain accepts; later wheels for ARM need CUDA's libraries

make_system() {
    unpack qemu qemu-user-static
    mkdir -p apt/lists/partial apt/cache/archives/partial
    touch apt/status
    local arm=(-oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDir::State::Lists="$SCRATCH/apt/lists"
        -oDir::Cache="$SCRATCH/apt/cache" -oDir::State::status="$SCRATCH/apt/status")
    apt-get -qq "${arm[@]}" update
    unpack root "${arm[@]}" python3.11 libstdc++6
    # LLVM would read the host's cpuinfo, and compile for a generic CPU. These are two Neoverse N1 cores.
    mkdir -p root/proc
    for core in 0 1; do
        printf '%s\t: %s\n' processor $core \
            Features "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp" \
            "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x3 "CPU part" 0xd0c "CPU revision" 1
        echo
    done > root/proc/cpuinfo
}

once system make_system
install_libraries site "$TORCH" "" --platform=manylinux{_2_28,_2_27,_2_26,2014}_aarch64
# Far quicker here than under emulation. A few of torch's files are for a newer Python.
"$PYTHON" -m compileall -qq -x '/(tests?|testing/_internal|_inductor)/' site root/usr/lib/python3.11 || true
install_rltrain

cd work
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE  # they would name an x86 core
export PYTHONPATH=$SCRATCH/code:$SCRATCH/site PYTHONHOME=$SCRATCH/root/usr NUMBA_CACHE_DIR=$SCRATCH/numba
"$SCRATCH/qemu/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$SCRATCH/root" \
    "$SCRATCH/root/usr/bin/python3.11" "$HERE/check_arm.py" "$@"
