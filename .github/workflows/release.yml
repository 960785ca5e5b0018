# Builds a wheel and an archive for each platform, and tries each wheel on a machine of its kind.
# For a tag, it then drafts a GitHub release, which a person publishes. Nothing goes to a registry.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Check that the tag is the version in Cargo.toml
        if: github.ref_type == 'tag'
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: "1.95"
          # On Linux this builds in a container with glibc 2.28, since a program needs the glibc that it was built on.
          manylinux: "2_28"
          args: --release --out dist
      - name: Install the wheel, and serve the default model
        run: python scripts/check_install.py dist/*.whl
      - name: Make an archive of the same program
        run: |
          mkdir archives
          unzip -j dist/*.whl '*/scripts/sconce'
          tar -czf "archives/sconce-$TARGET.tar.gz" sconce LICENSE
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.target }}
          path: |
            dist/*.whl
            archives/*.tar.gz
          if-no-files-found: error

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: docker build --tag sconce .
      - run: docker run --rm --entrypoint sconce sconce selftest

  draft:
    if: github.ref_type == 'tag'
    needs: [package, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          mv archives/* dist
          cd dist
          sha256sum -- * > ../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes -- * ../SHA256SUMS
