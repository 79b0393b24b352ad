#!/bin/sh
# Installs SparseML 1.8.0 into .sparseml/, as the reference for the recipe tests.
# It requires PyTorch 2.1.2 or older, whose small CPU build comes from conda-forge.
set -eu
prefix="$(cd "$(dirname "$0")/../.." && pwd)/.sparseml"
[ -e "$prefix/ready" ] && exit 0
command -v micromamba >/dev/null || {
    echo "The SparseML tests need micromamba: https://mamba.readthedocs.io" >&2
    exit 1
}
export NM_DISABLE_ANALYTICS=1 NM_VERSION_CHECK=false
rm -rf "$prefix"
micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge --no-pyc \
    python=3.11 'pytorch=2.1.2=cpu_generic*' 'numpy<2' pip
"$prefix/bin/pip" install --quiet --no-compile sparseml==1.8.0 sparsezoo==1.8.1 'setuptools<70'
touch "$prefix/ready"
