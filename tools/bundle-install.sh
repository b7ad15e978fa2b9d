#!/bin/sh
# Usage: sudo sh install.sh [OPTIONS OF waystation install]
# Unpack this bundle in /opt/waystation, beside any copy that is running, and then switch over.
set -eu
umask 022
bundle=$(cd "$(dirname "$0")" && pwd)
home=/opt/waystation

fail() {
    echo "Error: $*" >&2
    exit 1
}

[ "$(id -u)" = 0 ] || fail "This needs root. Run: sudo sh $0 $*"
command -v python3 >/dev/null || fail "This box has no python3. Install it, or use an image that has it."
# By Python's own build, as a 32-bit system may run on a 64-bit kernel.
target=$(python3 -c 'import sysconfig as s
print(s.get_python_version(), s.get_config_var("HOST_GNU_TYPE").split("-")[0])')

echo "Checking the bundle..." >&2
(cd "$bundle" && sha256sum --check --strict --quiet SHA256SUMS >&2) ||
    fail "The bundle is damaged or incomplete. Copy it again, and eject the stick before you pull it."
grep -qxF "$target" "$bundle/targets.txt" ||
    fail "This box has Python $target, and the bundle is for: $(paste -sd, "$bundle/targets.txt" | sed 's/,/, /g')."

mkdir -p $home
exec 9<$home
flock --nonblock 9 || fail "Another install is running. Wait for it."
copy=$home/bundle-$({ cat "$bundle/SHA256SUMS" && echo "$target"; } | sha256sum | cut -c1-12)
command=$copy/bin/waystation

is_in_use() {
    grep -qsF "$1/bin/waystation" /usr/local/bin/waystation /etc/systemd/system/waystation*.service.d/*
}

# After a failure, the copy that ran before is kept to go back to.
tidy() {
    status=$?
    if ! is_in_use "$copy"; then
        rm -rf "$copy"
    elif [ $status = 0 ]; then
        for old in "$home"/bundle-*; do
            is_in_use "$old" || rm -rf "$old"
        done
    fi
}
trap tidy EXIT

if [ ! -f "$copy/whole" ]; then
    echo "Unpacking into $copy, which takes a minute or two..." >&2
    rm -rf "$copy"
    # Debian's Python lacks pip, so pip is run from its wheel. Only listed wheels count, as a
    # bundle may have been copied over an older one.
    python3 -m venv --without-pip "$copy"
    mkdir "$copy/wheels"
    sed -n 's|.*  wheels/||p' "$bundle/SHA256SUMS" | while read -r wheel; do
        ln -s "$bundle/wheels/$wheel" "$copy/wheels/"
    done
    "$copy/bin/python" -I "$(echo "$copy"/wheels/pip-*.whl)/pip" --isolated install --quiet \
        --no-index --no-cache-dir --find-links "$copy/wheels" "$copy"/wheels/waystation-*.whl >&2 ||
        fail "It could not be unpacked. See above, and check that $home has 200 MB free."
    rm -r "$copy/wheels"
    sync
    touch "$copy/whole"
fi

# Without options, upgrade whichever services are here.
units=/etc/systemd/system
if [ $# != 0 ] || [ ! -f $units/waystation-receiver.service ]; then
    "$command" install "$@"
else
    [ ! -f $units/waystation.service ] || "$command" install
    "$command" install --receiver
fi
