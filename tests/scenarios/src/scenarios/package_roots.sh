#!/usr/bin/env bash
# Installs versions 1 and 2 of the agent's packages, from the folder $2, in throw-away copies of the image $1.
# It needs a mount namespace of its own.
set -euo pipefail
trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR
set -o errtrace
image=$1 packages=$2 work=$2/roots
mkdir "$work"
mount -t tmpfs roots "$work"

new_root() {
    root=$work/$1
    mkdir "$root"{,.upper,.work}
    mount -t overlay -o "lowerdir=$image,upperdir=$root.upper,workdir=$root.work" overlay "$root"
    mount --bind "$packages" "$root/mnt"
}
inside() { env -i PATH=/usr/sbin:/usr/bin chroot "$root" "$@" >&2; }
rpm_() { rpm --root "$root" --dbpath /var/lib/rpm --nodeps --noplugins "$@" >&2; }

# Everything but the package managers' own records.
state() (
    cd "$root"
    find etc opt usr var/lib \( -path usr/lib/python3 -o -path usr/share -o -path var/lib/dpkg -o -path var/lib/rpm \) -prune \
        -o -type f -printf '%p %m %s %T@\n' -o -printf '%p %m %l\n' | sort
    cat var/lib/dpkg/diversions
)

is_taken_over() {
    [[ $(readlink "$root/usr/bin/cloud-init") == /usr/bin/berth-agent ]]
    inside grep -q berth-agent /usr/local/lib/systemd/system/cloud-final.service
    [[ ! -L $root/etc/systemd/system/cloud-final.service ]]
}

new_root deb
before=$(state)
for version in 1 2; do
    inside dpkg --install "/mnt/berth-agent_${version}_amd64.deb"
    is_taken_over
    inside grep -q berth-agent /etc/eks/bootstrap.sh
done
inside dpkg --remove berth-agent
diff <(echo "$before") <(state)
echo 'deb: an upgrade keeps the take-over, and removal restores every file'

inside dpkg --install /mnt/berth-agent_2_amd64.deb
# As an older cloud-init's removal does.
inside env DPKG_MAINTSCRIPT_PACKAGE=cloud-init deb-systemd-helper mask cloud-final.service
[[ -L $root/etc/systemd/system/cloud-final.service ]]
inside dpkg --remove cloud-init
is_taken_over
inside dpkg --remove berth-agent
[[ -z $(find "$root/usr/bin" -name 'cloud-init*') ]]
echo 'deb: the take-over outlives the removal of cloud-init'

new_root tar
mkdir "$root/etc/eks"
echo "the image's own" >"$root/etc/eks/bootstrap.sh"
inside tar -C /usr --strip-components=1 -xf /mnt/berth-agent-1-linux-amd64.tar.gz
before=$(state)
inside /usr/lib/berth-agent/takeover on
is_taken_over
[[ ! -L $root/etc/eks/bootstrap.sh ]]
inside /usr/lib/berth-agent/takeover off
diff <(echo "$before") <(state)
echo "tarball: takeover goes on and off, and leaves an image's own bootstrap.sh alone"

# An rpm that stands for cloud-init's, whose command prints its version.
cloud_init_rpm() {
    printf '%s\n' 'Name: cloud-init' "Version: $1" 'Release: 1' 'Summary: stand-in' 'License: none' 'BuildArch: noarch' \
        '%description' '%install' "echo $1 | install -D /dev/stdin %{buildroot}/usr/bin/cloud-init" \
        '%files' /usr/bin/cloud-init >"$work/spec"
    rpmbuild --quiet -bb --define "_topdir $work/rpmbuild" "$work/spec" >&2
    rpm_ --upgrade "$work/rpmbuild/RPMS/noarch/cloud-init-$1-1.noarch.rpm"
}

new_root rpm
rm "$root/usr/bin/dpkg-divert"
cloud_init_rpm 1
before=$(state)
for version in 1 2; do
    rpm_ --upgrade "$packages/berth-agent-$version-1.x86_64.rpm"
    is_taken_over
    inside grep -q berth-agent /etc/eks/bootstrap.sh
done
rpm_ --erase berth-agent
diff <(echo "$before") <(state)
echo 'rpm: an upgrade keeps the take-over, and removal restores every file'

rpm_ --upgrade "$packages/berth-agent-2-1.x86_64.rpm"
cloud_init_rpm 2
is_taken_over
rpm_ --erase berth-agent
[[ $(<"$root/usr/bin/cloud-init") == 2 ]]
rpm_ --verify cloud-init
echo 'rpm: the take-over outlives an upgrade of cloud-init, and hands back to the new version'

rpm_ --upgrade "$packages/berth-agent-2-1.x86_64.rpm"
rpm_ --erase cloud-init
is_taken_over
rpm_ --erase berth-agent
[[ ! -e $root/usr/bin/cloud-init && ! -L $root/usr/bin/cloud-init ]]
echo 'rpm: the take-over outlives the removal of cloud-init'
