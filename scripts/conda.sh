# What the scripts that take their tools from conda-forge share.

fail() {
    echo "error: $*" >&2
    exit 1
}

# Takes the file of the fingerprints that have passed, that of the sources, and the script's arguments.
exit_if_passed() {
    case "${*:3}" in
    "") ;;
    --if-changed)
        if grep -qsxF "$2" "$1"; then
            echo "$0: this code has not changed since it last passed."
            exit
        fi
        ;;
    *) fail "usage: $0 [--if-changed]" ;;
    esac
}

# Takes a folder and the packages that it is to hold.
install_from_conda() {
    local folder=$1 installer
    shift
    grep -qsxF "$*" "$folder/packages" && return
    installer=$(command -v micromamba || command -v mamba || command -v conda) ||
        fail "$1 comes from conda-forge; put micromamba, mamba or conda on the PATH"
    echo "Installing $* in $folder"
    rm -rf "$folder"
    "$installer" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
    echo "$*" >"$folder/packages"
}

# Puts on the PATH the newest Rust for which conda-forge has the libraries of Arm Linux and macOS. It is older than
# our `rust-version`, so cargo needs --ignore-rust-version.
use_cross_rust() {
    local folder="${XDG_CACHE_HOME:-$HOME/.cache}/sconce-ci/arm"
    install_from_conda "$folder/toolchain" rust=1.94 rust-std-aarch64-{unknown-linux-gnu,apple-darwin}=1.94
    export PATH="$folder/toolchain/bin:$PATH" CARGO_INCREMENTAL=0 RUSTC_WRAPPER="$folder/rustc-wrapper"
    # These use features that became stable only in Rust 1.95.
    cat >"$RUSTC_WRAPPER.$$" <<'END'
#!/bin/sh
case "$CARGO_PKG_NAME" in
rustyline | sysinfo) exec env RUSTC_BOOTSTRAP=1 "$@" '-Zcrate-attr=feature(cfg_select)' ;;
sconce) exec env RUSTC_BOOTSTRAP=1 "$@" '-Zcrate-attr=feature(if_let_guard, push_mut)' -Aunused-features ;;
esac
exec "$@"
END
    # Renamed into place, since another check may be running it.
    chmod +x "$RUSTC_WRAPPER.$$"
    mv "$RUSTC_WRAPPER.$$" "$RUSTC_WRAPPER"
}
