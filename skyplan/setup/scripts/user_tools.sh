# shellcheck shell=sh disable=SC2154,SC2016 # common.sh comes first; the profiles are for the shell that reads them
# What task scripts expect to find: user_tools.sh VERB ARGUMENTS...
verb=$1 user=$runtime/user profiles=$runtime/profile.d
shift
PATH=$PATH:$HOME/.local/bin
mkdir -p "$user/bin" "$profiles" || exit

find_conda() {
    for candidate in "${CONDA_EXE:-}" "$(command -v conda)" "$HOME/miniconda3/bin/conda" /opt/conda/bin/conda \
        "${SKYPLAN_HOST_HOME:-$HOME}"/miniconda3/bin/conda "${SKYPLAN_HOST_HOME:-$HOME}"/miniforge3/bin/conda \
        "${SKYPLAN_HOST_HOME:-$HOME}"/anaconda3/bin/conda; do
        [ ! -x "$candidate" ] || { printf '%s\n' "$candidate" && return; }
    done
    return 1
}

# Debian's own pip refuses to install anything.
pip_works() {
    has pip && pip --version >/dev/null 2>&1 && python3 -c 'import os, sys, sysconfig
sys.exit(sys.prefix == sys.base_prefix and os.path.exists(sysconfig.get_path("stdlib") + "/EXTERNALLY-MANAGED"))'
}

case $verb in
survey)
    # survey TOOL...: names those that are missing.
    rm -f "$profiles"/tool-*.sh
    for tool; do
        case $tool in
        pip) pip_works ;;
        uv) has uv ;;
        conda) find_conda >/dev/null ;;
        esac || echo "$tool"
    done
    ;;
venv)
    # venv PYTHON [UV]: status 3 asks for uv. The environment is kept for as long as it runs.
    if ! "$user/venv/bin/python" -m pip --version >/dev/null 2>&1; then
        rm -rf "$user/venv"
        if [ -z "${2:-}" ]; then
            "$1" -I -m venv --system-site-packages "$user/venv" >/dev/null 2>&1 || exit 3
        else
            UV_NATIVE_TLS=true "$2" venv -q --no-project --seed --system-site-packages --python "$1" "$user/venv" || exit
        fi
    fi
    echo 'PATH=$runtime/user/venv/bin:$PATH' >"$profiles/tool-pip.sh"
    ;;
uv)
    ln -sf "$1" "$user/bin/uv" && printf '#!/bin/sh\nexec uv tool run "$@"\n' >"$user/bin/uvx" &&
        chmod +x "$user/bin/uvx" && echo 'PATH=$PATH:$runtime/user/bin' >"$profiles/tool-uv.sh"
    ;;
install-conda)
    # install-conda MICROMAMBA VERSION: where SkyPilot's tasks look for it.
    # conda is built for each processor apart, so a platform or a mirror that lacks VERSION gets the one before.
    [ ! -e "$HOME/miniconda3" ] || [ -e "$user/conda-begun" ] || fail "$HOME/miniconda3 is there, and holds no conda"
    : >"$user/conda-begun" && rm -rf "$HOME/miniconda3" &&
        "$1" create -y -q -r "$user/mamba" -p "$HOME/miniconda3" -c conda-forge "conda<=$2" pip >&2 &&
        echo 'channels: [conda-forge]' >"$HOME/miniconda3/.condarc" && rm -rf "$user/mamba" "$user/conda-begun"
    ;;
conda)
    # `conda activate` is a shell function, which no script gets from .bashrc. It is loaded when first used.
    conda=$(find_conda) && ln -sf "$conda" "$user/bin/conda" || exit
    hook="eval \"\$(CONDA_AUTO_ACTIVATE_BASE=false $(quoted "$conda") shell.bash hook)\""
    # `source activate NAME` looks on PATH. This profile is read after pip's, whose environment has an activate too.
    mkdir -p "$user/conda-bin" && printf '%s\n' "$hook" 'conda activate "$@"' >"$user/conda-bin/activate" &&
        printf '%s\n' "$hook" 'conda deactivate' >"$user/conda-bin/deactivate" &&
        echo 'PATH=$runtime/user/conda-bin:$PATH' >"$profiles/tool-source-activate.sh" || exit
    printf '%s\n' '[ -z "${SKYPLAN_BASH_ENV:-}" ] || . "$SKYPLAN_BASH_ENV"' \
        "conda() { unset -f conda; $hook; conda \"\$@\"; }" >"$user/conda.bash" &&
        printf '%s\n' 'PATH=$PATH:$runtime/user/bin' \
            '[ "${BASH_ENV:-}" = "$runtime/user/conda.bash" ] || export SKYPLAN_BASH_ENV="${BASH_ENV:-}"' \
            'export BASH_ENV="$runtime/user/conda.bash"' >"$profiles/tool-conda.sh"
    ;;
mark) mark @tools "$1" ;;
esac
