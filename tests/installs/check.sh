#!/usr/bin/env bash
# Install the last commit in a new environment outside the checkout, and use it there.
set -euo pipefail
way=${1:-} python=${2:-python3}
checkout=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$checkout" clone
"$python" -m venv env
source env/bin/activate
unset PYTHONPATH

from_nothing() {
    pip install --quiet --constraint clone/constraints.txt "mmdet_ext[stack] @ $1"
    rm -rf clone
    mmdet-ext-install-mmcv
    mmdet-ext doctor
    python -m mmdet_ext.data.shapes work_dirs/demo/data
    echo '_base_ = __import__("mmdet_ext").config_path("atss/atss_demo.py")' >mine.py
    mim train mmdet mine.py >log || { tail -n 30 log && false; }
    grep --extended-regexp 'coco/bbox_mAP_50: (0\.9|1\.0)' log
}

into_a_working_stack() {
    python -c 'import mmdet.models'
    pip freeze --all | sort >before
    pip install --quiet ./clone
    pip freeze --all | sort | comm -23 before - >changed
    [[ ! -s changed ]] || { echo "Installing the plugin changed:" && cat changed && false; }
    grep --ignore-case --extended-regexp '^(torch|numpy|(onedl.)?mm[a-z]+)\b' before
    pip install --quiet --constraint <(grep == before) hypothesis pytest timm
    rm -rf clone/mmdet_ext
    [[ ! -d $checkout/../shared ]] || ln -s "$checkout/../shared" shared
    (cd clone && python -m pytest --quiet --disable-warnings --tb=short tests/parity)
    python -m mmdet_ext.data.shapes shapes
    cp clone/examples/my_project/*.py .
    mim train "$1" fast.py >log || { tail -n 30 log && false; }
    grep --extended-regexp 'replaces|Epoch\(' log
    mmdet-ext train shapes --epochs 1
}

case $way in
wheel | sdist)
    pip install --quiet build
    python -m build --outdir dist clone >log # the wheel is built from the sdist
    [[ $way == wheel ]] && built=(dist/*.whl) || built=(dist/*.tar.gz)
    from_nothing "file://$work/${built[0]}"
    ;;
git)
    from_nothing "git+file://localhost$work/clone"
    ;;
classic)
    pip install --quiet torch==2.1.2 torchvision==0.16.2 'numpy<2' mmdet==3.3.0 'mmengine<0.11' \
        openmim 'opendatalab<0.0.10' 'setuptools<81'
    python clone/tools/install_mmcv.py
    into_a_working_stack mmdet
    ;;
onedl)
    pip install --quiet --constraint clone/constraints.txt torch torchvision
    (cd clone && python -m tests.installs.build_onedl_mmcv)
    pip install --quiet onedl-mmdetection onedl-mim 'opendatalab<0.0.10'
    into_a_working_stack onedl-mmdetection
    ;;
*)
    echo "WAY must be wheel, sdist, git, classic or onedl." >&2
    exit 2
    ;;
esac
echo "$way on $(python --version): passed in $SECONDS s"
