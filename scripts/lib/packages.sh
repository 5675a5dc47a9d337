# shellcheck shell=bash
# Set-up shared by the scripts. Source it with the project's root as the working directory.

say() {
    printf '==> %s\n' "$*" >&2
}

# need_packages PACKAGE...: installs those Debian packages that are missing. On a system without
# apt it names them and carries on, since their equivalents may well be there.
need_packages() {
    if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
        say "This is not Debian or Ubuntu. Install your system's equivalents of: $*"
        return
    fi

    local package missing=()
    for package; do
        dpkg-query -W -f='${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed \
            >/dev/null || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            say "There is no sudo here. As root, run: apt-get install ${missing[*]}"
            return 1
        fi
        apt=(sudo "${apt[@]}")
    fi
    say "Installing with apt-get: ${missing[*]}"
    # One unreachable source fails the update, though the others may hold all that is needed.
    "${apt[@]}" update || say "apt-get update failed; trying the package lists at hand"
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# need_build_packages [PACKAGE...]: what the server is built with, and any others.
need_build_packages() {
    need_packages build-essential meson pkg-config libmicrohttpd-dev libjansson-dev libuv1-dev \
        libgnutls28-dev libunistring-dev libxxhash-dev nettle-dev zlib1g-dev \
        libprotobuf-c-dev protobuf-c-compiler "$@"
}

# need_venv FOLDER REQUIREMENTS: makes a Python environment in FOLDER, unless one is there, and
# installs the requirements file, unless that very file has been. $PYTHON picks the interpreter.
need_venv() {
    local folder=$1 requirements=$2 stamp
    stamp=$folder/.installed-$(cksum <"$requirements" | tr ' ' -)
    [[ -e $stamp && -x $folder/bin/python ]] && return

    need_packages python3-venv ca-certificates
    say "Installing with pip into $folder: $(sed -E '/^(#|$)/d; s/ *[#;].*//' "$requirements" | xargs)"
    [[ -x $folder/bin/python && -x $folder/bin/pip ]] || "${PYTHON:-python3}" -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements"
    touch "$stamp"
}

# need_dev_venv: sets $venv to the environment of the tests and linters, or to $Q8D_VENV.
need_dev_venv() {
    venv=${Q8D_VENV:-.cache/venv}
    need_venv "$venv" tests/requirements.txt
}

# need_promtool: puts Prometheus's promtool on the PATH. It is unpacked into .cache if possible,
# because installing its package may also start a Prometheus server.
need_promtool() {
    local folder=$PWD/.cache/promtool package=prometheus
    PATH+=:$folder/usr/bin
    command -v promtool >/dev/null && return

    [[ -z $(apt-cache search --names-only '^promtool$' 2>/dev/null) ]] || package=promtool
    say "Unpacking promtool from the package $package into $folder"
    mkdir -p "$folder"
    (cd "$folder" && apt-get -qq download "$package" && dpkg-deb -x ./*.deb . && rm ./*.deb) ||
        need_packages "$package"
}

# need_test_tools: all that scripts/test needs but the browser.
need_test_tools() {
    need_build_packages check libsimde-dev curl git groff-base openssl valgrind wrk
    need_dev_venv
    need_promtool
}

# need_linters: all that scripts/lint needs.
need_linters() {
    need_build_packages check libsimde-dev clang-format clang-tidy shellcheck libc6-dev-arm64-cross
    [[ $(uname -m) == x86_64 ]] || need_packages libc6-dev-amd64-cross
    need_dev_venv
}

# need_chromium: the browser in which the page is tested, and a font for it.
need_chromium() {
    command -v chromium >/dev/null || need_packages chromium fonts-liberation
}

# configure FOLDER [OPTION...]: sets up a meson build folder, with the tests unless an option says
# otherwise. Prints nothing unless that fails.
configure() {
    local log again=()
    [[ -e $1/build.ninja ]] && again=(--reconfigure)
    log=$(meson setup "${again[@]}" -Dtests=true "$@" 2>&1) || {
        printf '%s\n' "$log" >&2
        return 1
    }
}

# build FOLDER [OPTION...]
build() {
    say "Building in $1"
    configure "$@"
    ninja -C "$1"
}

# build_server: builds $server, the program as users run it, without the tests.
build_server() {
    need_build_packages curl
    build build/release -Dtests=false
    # shellcheck disable=SC2034 # for the caller
    server=$PWD/build/release/server/q8d
}
