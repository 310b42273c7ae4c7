# Source this from the repository's root to use the build and the tools that tools/setup installed.
export WARPLOOM_TOOLS=${WARPLOOM_TOOLS:-$HOME/.cache/warploom-tools}
if [ -x "$WARPLOOM_TOOLS/conda/bin/python" ]; then
  export WARPLOOM_PYTHON=$WARPLOOM_TOOLS/conda/bin/python
  export WARPLOOM_DRIVER_PATH=${WARPLOOM_DRIVER_PATH:+$WARPLOOM_DRIVER_PATH:}$WARPLOOM_TOOLS/conda/lib
else
  export WARPLOOM_PYTHON=$WARPLOOM_TOOLS/venv/bin/python
fi
export PYTHONPATH=$PWD/build/python${PYTHONPATH:+:$PYTHONPATH}
if [ -d "$WARPLOOM_TOOLS/nvrtc" ]; then
  export WARPLOOM_DRIVER_PATH=${WARPLOOM_DRIVER_PATH:+$WARPLOOM_DRIVER_PATH:}$WARPLOOM_TOOLS/nvrtc/nvidia/cuda_nvrtc/lib
fi
