# shellcheck shell=bash
# Sourced by the other scripts: installs what is missing, and puts the checkout's venv on PATH.

RUN_PACKAGES=(fuse3 libfuse3-dev pkg-config gcc python3-dev python3-venv)
TEST_PACKAGES=(
    acl
    bindfs
    datamash
    gfortran
    git
    gnuplot-nox
    hdf5-tools
    netcdf-bin
    imagej
    iproute2
    libhdf5-dev
    libtiff-tools
    man-db
    procps
    rsync
    shellcheck
    systemd
    xauth
    xvfb
    zsh
)

ROOT=$(CDPATH='' cd -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/.." && pwd)
VENV=$ROOT/.venv

note() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { note "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

apt_get() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=120 "$@" >&2
}

# Only warns when it can't install: a cluster often has the same things under other names.
install_packages() {
    if ! have apt-get || ! have dpkg-query; then
        note "this needs your system's equivalents of these Debian packages: $*"
        return
    fi
    local package missing=()
    for package; do
        if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]})) || return 0
    if ((EUID == 0)) || have sudo; then
        note "installing ${missing[*]}"
        apt_get update || note "apt-get update failed; trying the package lists as they are"
        apt_get install -y --no-install-recommends "${missing[@]}" && return
    fi
    note "going on without some packages; as root, run: apt-get install ${missing[*]}"
}

is_recent_python() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

find_python() {
    local python
    for python in python3 python3.{14..11}; do
        if is_recent_python "$python"; then
            echo "$python"
            return
        fi
    done
    return 1
}

create_venv() {
    local python
    # Ubuntu 22.04's python3 is 3.10, with 3.11 in packages of its own.
    if ! python=$(find_python) || [[ $(command -v "$python") == /usr/bin/python3.* ]]; then
        python=${python:-python3.11}
        install_packages "$python" "$python-dev" "$python-venv"
    fi
    is_recent_python "$python" || die "Python 3.11 or newer is needed: put its python3 on PATH"
    note "creating $VENV"
    "$python" -m venv --clear "$VENV" >&2 || die "$python can't create $VENV"
}

# install_project [EXTRA]: the stamp says what was installed, from which pyproject.toml.
install_project() {
    local extra=${1:-} stamp=$VENV/runfs-installed home=$VENV/runfs-checkout checksum installed=
    # A venv holds absolute paths, so one that moved with its checkout is of no use.
    if [[ ! -x $VENV/bin/pip ]] || ! is_recent_python "$VENV/bin/python" ||
        [[ -f $home && $(<"$home") != "$ROOT" ]]; then
        create_venv
    fi
    printf '%s\n' "$ROOT" >"$home"

    checksum=$(sha256sum <"$ROOT/pyproject.toml")
    [[ ! -f $stamp ]] || installed=$(<"$stamp")
    if [[ $installed != "$checksum $extra"* ]]; then
        note "installing runfs${extra:+[$extra]} into $VENV"
        (cd "$ROOT" && "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check \
            --no-compile --editable ".${extra:+[$extra]}" >&2) ||
            die "pip failed; building pyfuse3 needs ${RUN_PACKAGES[*]}"
        # Quicker than pip's way: on all cores, and without the libraries' own tests.
        "$VENV/bin/python" -m compileall -qq -j 0 -x 'site-packages/.*/tests/' "$VENV/lib" || true
        echo "$checksum $extra" >"$stamp"
    fi
    # As pip does for a wheel. Where Python may not write bytecode, each start would compile it all.
    "$VENV/bin/python" -m compileall -q "$ROOT/vfs" >&2 || true
    export PATH=$VENV/bin:$PATH
}

set_up_for_running() {
    install_packages "${RUN_PACKAGES[@]}"
    install_project
}

set_up_for_testing() {
    install_packages "${RUN_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
    install_project test
}
