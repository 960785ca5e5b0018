# What check-arm and check-cuda share.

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
    echo "Installing $* (about 2 GB) in $folder"
    rm -rf "$folder"
    "$installer" create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@"
    echo "$*" >"$folder/packages"
}
