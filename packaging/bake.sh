#!/bin/sh
# Bakes the agent into an image, so that its instances need not fetch it and cloud-init can stay off.
set -eu

if [ $# -lt 1 ] || [ $# -gt 2 ]; then
    echo "usage: $0 AGENT [ROOT]    (ROOT is the image's root folder; by default, this machine's)" >&2
    exit 2
fi
agent=$1
root=${2:-/}

install -D -m 755 "$agent" "$root/usr/bin/berth-agent"
install -D -m 644 -t "$root/usr/lib/systemd/system" "$(dirname "$0")"/../systemd/berth-*
systemctl --root="$root" enable berth-boot.service
