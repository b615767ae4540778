# shellcheck shell=bash
# Installs other compilers, CUDA releases and Meson versions, and puts them to use in this shell.
# Source it after setup.sh, and call its use_ functions in a subshell, before `provide`.
# shellcheck disable=SC2154  # setup.sh sets root, deps and cuda_root

# What the choices so far add to `meson setup`.
toolchain_options=()

# need_packages PACKAGE...: Debian's.
need_packages() {
    local package absent=()
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            absent+=("$package")
    done
    ((${#absent[@]} == 0)) || apt_install "${absent[@]}" ||
        { say "These packages are missing: ${absent[*]}" && false; }
}

# use_debian_compiler PACKAGE PROGRAM
use_debian_compiler() {
    local own
    have "$2" || need_packages "$1" || return
    # The compiler's own folders, less /usr/local/include, which may link to another CUDA release.
    own=$("$2" -xc++ -E -v /dev/null 2>&1 | sed -n '\|^ /usr/local/|d; s|^ \(/[^ ]*\)$|-idirafter\1|p')
    export CXX=$2 CXXFLAGS="-nostdinc ${own//$'\n'/ }"
}

# need_conda FOLDER PACKAGE...: installs from conda-forge into .deps/FOLDER.
need_conda() {
    local prefix=$deps/$1
    shift
    [[ -d $prefix ]] && return
    have micromamba || { say "This needs micromamba, to install: $*" && return 1; }
    say "Installing with micromamba into $prefix: $*"
    quietly micromamba create --yes --prefix "$prefix" --override-channels -c conda-forge "$@" ||
        { rm -rf "$prefix" && false; }
}

use_current_gcc() {
    need_conda gcc gxx sysroot_linux-64=2.34 && lend_doctest || return
    export CXX=$deps/gcc/bin/g++ LDFLAGS=-Wl,-rpath,$deps/gcc/lib
}

# Ahead of the system's, for a compiler that use_debian_compiler has chosen.
use_current_boost() {
    need_conda boost --no-deps libboost-headers && CXXFLAGS+=" -isystem $deps/boost/include"
}

# use_meson VERSION: such as 1.0, or "current".
use_meson() {
    local requirement=meson
    [[ $1 == current ]] || requirement+="==$1.*"
    use_installed "meson-$1" || { pip_install "meson-$1" "$requirement" && use_installed "meson-$1"; }
}

# use_cuda RELEASE [PLATFORM]: the headers and compilers of NVIDIA's wheels, joined into a toolkit.
use_cuda() {
    local name=cuda-$1${2:+-$2} packages part
    if [[ ! -d $deps/$name ]]; then
        case $1 in
            12.[0-3]) packages=(nvidia-{cuda-{runtime,nvrtc,nvcc},nvjitlink}-cu12"==$1.*"
                'nvidia-cuda-cccl-cu12==12.4.*') ;; # the first wheels of CCCL lack most of libcu++
            12.*) packages=(nvidia-{cuda-{runtime,nvrtc,cccl,nvcc},nvjitlink,nvfatbin}-cu12"==$1.*") ;;
            13.[0-2]) packages=(nvidia-{cuda-{runtime,nvrtc,cccl,crt},nvjitlink,nvvm,nvfatbin}"==$1.*") ;;
            *) packages=(nvidia-{cuda-{runtime,nvrtc,crt},nvjitlink,nvvm,nvfatbin}"==$1.*"
                "nvidia-cuda-cccl==${1%.*}.3.${1#*.}.*") ;; # CCCL's own version, 3.x, follows the 13
        esac
        pip_install "$name.new" --no-deps --no-compile ${2:+--platform "$2"} "${packages[@]}" || return
        mkdir "$deps/$name.new/all"
        for part in "$deps/$name.new"/nvidia/*/; do cp -rlf "$part". "$deps/$name.new/all"; done
        part=$deps/$name.new/all/nvvm/lib64/libnvvm.so
        [[ ! -f $part ]] || mv "$part" "$part.4"
        mv "$deps/$name.new/all" "$deps/$name" && rm -r "$deps/$name.new" || return
    fi
    export CUDA_PATH=$deps/$name
}

# For a compiler that does not search /usr/include, and must not: doctest in a folder of its own.
lend_doctest() {
    need_packages doctest-dev && mkdir -p "$deps/doctest" || return
    ln -sfn /usr/include/doctest "$deps/doctest/doctest"
    export CPLUS_INCLUDE_PATH=$deps/doctest
}

# use_cross_compiler PROGRAM SYSTEM PROCESSOR EMULATOR [LINE...]: the lines go in the cross file.
use_cross_compiler() {
    local file=$deps/$2-$3.ini
    lend_doctest || return
    printf '%s\n' '[binaries]' "cpp = '$1'" "ar = '${1%g++*}ar'" "strip = '${1%g++*}strip'" \
        "exe_wrapper = '$4'" \
        '[host_machine]' "system = '$2'" "cpu_family = '$3'" "cpu = '$3'" "endian = 'little'" \
        '[properties]' 'needs_exe_wrapper = true' "${@:5}" >"$file"
    export CXX=$1
    toolchain_options+=(--cross-file "$file" -Dasio=disabled)
}

use_aarch64() {
    need_packages g++-aarch64-linux-gnu qemu-user || return
    export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu CUDRIVE_TEST_EMULATOR=qemu-aarch64
    use_cross_compiler aarch64-linux-gnu-g++ linux aarch64 qemu-aarch64
}

# MinGW-w64, and a Wine prefix of the project's own. Debian 12's MinGW is too old.
use_windows() {
    need_conda mingw gxx_impl_win-64 && need_packages wine wine64 || return
    # Wine reads file names in the locale's encoding. The overrides keep it from fetching add-ons.
    export WINEPREFIX=$deps/wine WINEDEBUG=-all LC_ALL=C.UTF-8 \
        WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe='
    use_cross_compiler "$deps/mingw/bin/x86_64-w64-mingw32-g++" windows x86_64 wine \
        '[built-in options]' "cpp_args = ['-Wa,-mbig-obj']" \
        "cpp_link_args = ['-static', '-Wl,--exclude-libs,ALL']" || return
    [[ -d $WINEPREFIX ]] || quietly wine wineboot --init
}
