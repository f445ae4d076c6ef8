#!/usr/bin/env bash
# Checks rltrain on Windows' Python, under Wine: scripts/platforms/wine.sh SCRATCH_FOLDER [CHECK...]
# It needs micromamba and ld.
source "$(dirname "$0")/common.sh"

TORCH=${TORCH:-$(sed -n 's/^torch==//p' "$REPO/constraints.txt")}
USR=$SCRATCH/root/usr
export WINEPREFIX=$SCRATCH/prefix WINESERVER=$USR/lib/wine/wineserver64 WINELOADER=$USR/lib/wine/wine64
export WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe='

wine() {
    LD_LIBRARY_PATH=$USR/lib/x86_64-linux-gnu "$WINELOADER" "$@"
}

make_python() {
    CONDA_OVERRIDE_WIN=10 micromamba create --quiet --yes --root-prefix "$SCRATCH/mamba" --prefix "$SCRATCH/python" \
        --platform win-64 --channel conda-forge python=3.11
    # Rust's libraries, such as pydantic's, need a function that Wine 8 lacks.
    printf 'LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > prng.def
    ld -m i386pep --shared -e 0 -o python/bcryptprimitives.dll prng.def
}

make_wine() {
    unpack root wine64 wine libz-mingw-w64
    local zlib=$USR/x86_64-w64-mingw32/lib/zlib1.dll
    ln -sf wineserver64 "$USR/lib/wine/wineserver"
    mkdir -p prefix/drive_c/windows/system32
    cp "$zlib" "$USR/lib/x86_64-linux-gnu/wine/x86_64-windows/"
    cp "$zlib" prefix/drive_c/windows/system32/
    wine wineboot --init
    # Wine's own C library lacks functions that NumPy calls.
    wine reg add 'HKCU\Software\Wine\AppDefaults\python.exe\DllOverrides' /v ucrtbase /d native,builtin /f
}

trap '"$WINESERVER" --kill 2>/dev/null || true' EXIT  # ends only this prefix's processes
once python make_python
once wine make_wine
install_libraries python/Lib/site-packages "$TORCH" "sweep mlflow colorama" --platform=win_amd64
install_rltrain

cd work
unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE
export PYTHONPATH=Z:$SCRATCH/code NUMBA_CACHE_DIR=Z:$SCRATCH/numba KMP_AFFINITY=disabled
export MLFLOW_DISABLE_TELEMETRY=true
wine "$SCRATCH/python/python.exe" "Z:$HERE/check_windows.py" "$@" < /dev/null 2>&1 | cat
