#!/usr/bin/env bash
# Trains on every GPU of this machine, or of several. Start it again to resume.
#
#   train/launch.sh RUN [arguments of `pollensynth train`]
#
# On several machines, run it on each with NODES=<how many> and HOST=<the first one's name>. All must see
# RUN and the set at the same paths. PROCESSES=<how many> replaces one for each GPU.
set -euo pipefail
run=${1:?Give the folder of the run first}
shift

meeting=(--nnodes 1 --master-addr 127.0.0.1 --master-port "${PORT:-29400}")
if [ "${NODES:-1}" -gt 1 ]; then
  meeting=(--nnodes "$NODES" --rdzv-backend c10d --rdzv-endpoint "${HOST:?Set HOST}:${PORT:-29400}")
fi
exec torchrun "${meeting[@]}" --nproc-per-node "${PROCESSES:-gpu}" -m pollensynth train --out "$run" --resume "$@"
