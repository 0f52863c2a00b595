#!/usr/bin/env bash
# Runs the device tests and the GPU timings within eight minutes, with no network and no install.
#
#   scripts/check_gpu.sh OUTPUT_DIRECTORY [options of benchmark.py]
#
# Writes report.md there. It needs torch, torchvision, safetensors, pytest, lpips and requirements-light.txt,
# except onnxruntime and pillow-heif. Video is timed if OpenCV is installed.
# The variables DEVICE (default: cuda) and PYTHON (default: python3) select the device and the interpreter.
set -uo pipefail
mkdir -p "${1:?usage: check_gpu.sh OUTPUT_DIRECTORY}" && report=$(cd "$1" && pwd)/report.md || exit
shift
root=$(cd "$(dirname "$0")/.." && pwd) python=${PYTHON:-python3} device=${DEVICE:-cuda} failed=0

# The package as an install would lay it out, with the configs inside.
site=$(mktemp -d) || exit
trap 'rm -r "$site"' EXIT
cp -r "$root/stylekit" "$site" && cp -r "$root/configs" "$site/stylekit" && cd "$site" || exit
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1

# run_step NAME SECONDS ARGUMENT...: a separate process, so that a hang or a CUDA error fails only this step.
run_step() {
    local name=$1 timeout_seconds=$2 start=$SECONDS outcome=done
    shift 2
    printf '\n## %s\n\n' "$name" | tee -a "$report"
    timeout --kill-after=2 "$timeout_seconds" "$python" "$@" 2>&1 | tee -a "$report"
    case ${PIPESTATUS[0]} in
        0) ;;
        124 | 137) outcome="TIMED OUT" failed=1 ;;
        *) outcome=FAILED failed=1 ;;
    esac
    printf '\n%s: %s, %d s\n' "$name" "$outcome" $((SECONDS - start)) | tee -a "$report"
}

echo "# stylekit on $device" >"$report"
run_step Device 40 -c "import sys, torch, stylekit.api, stylekit.utils.devices as devices
print(devices.select_device(sys.argv[1]), 'with torch', torch.__version__)" "$device"
((failed)) && exit 1

# Only these files are collected, since others import packages that the device tests do not need.
mapfile -t tests < <(grep -rlE --include='test_*.py' 'def test_.*\b(device|on_torch)\b|mark\.device' "$root/tests")
run_step Tests 170 -m pytest -m device -q --tb=short -p no:cacheprovider --continue-on-collection-errors "${tests[@]}"
for section in pair batch large frames training; do
    run_step "$section" 50 "$root/scripts/benchmark.py" --device "$device" --only "$section" "$@"
done
exit $failed
