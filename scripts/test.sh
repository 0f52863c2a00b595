#!/usr/bin/env bash
# Installs uv into .uv, and stylekit with the latest release of every dependency into .venv, then runs the
# tests. It needs only python3: uv finds or downloads the version in .python-version. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
python3 -m venv --clear .uv
.uv/bin/pip install --quiet uv
.uv/bin/uv run --upgrade --exact --extra dev pytest "$@"
