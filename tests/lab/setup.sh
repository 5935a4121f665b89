#!/usr/bin/env bash
# Installs what the lab needs: host packages, and the rest under $BERTH_LAB_CACHE. Run it as root, as often as you like.
# With the argument `vm`, it also installs QEMU and makes what a virtual machine needs.
# With `bench`, it also installs GNU time, and unpacks Ignition.
# shellcheck disable=SC2317,SC2329 # step calls the make_ functions by name
set -euo pipefail

cache=${BERTH_LAB_CACHE:-/var/cache/berth-lab}
kubernetes=1.34.3
older_kubernetes=1.33.4
etcd=3.5.16
coredns=1.8.4
python_tools='moto[server]==5.2.7 cfn-lint==1.64.*'
host_packages=(mmdebstrap systemd-container nftables iproute2 util-linux debian-archive-keyring python3-venv curl gpg gpg-agent
    ca-certificates apt-utils jq rpm)
image_packages=systemd,systemd-sysv,dbus,e2fsprogs,xfsprogs,util-linux,mount,procps,iproute2,nftables,iptables,conntrack,curl
image_packages+=,ca-certificates,containerd,runc,containernetworking-plugins,etcd-client,etcd-server,busybox-static,cloud-init
image_packages+=,openssh-server,sudo,passwd,locales,tzdata,fdisk,gdisk,gnupg,systemd-timesyncd,cloud-guest-utils,ucf
vm_packages=(linux-image-cloud-amd64 zstd udev mdadm ipvsadm ipset netplan.io systemd-resolved qemu-guest-agent)
# Debian 13's archive key, and its security archive's.
trixie_keys=(04B54C3CDCA79751B16BC6B5225629DF75B188BD 5E04A1E3223A19A20706E20F9904613D4CCE68C6)
node_programs=(kubelet kube-proxy kube-apiserver kube-controller-manager kube-scheduler)

say() { echo "lab set-up: $*" >&2; }

# step NAME INPUT...: runs make_NAME unless it has already finished with the same code and inputs.
step() {
    local recipe stamp=$cache/stamps/$1
    recipe=$({ declare -f "make_$1"; echo "$cache $*"; } | sha256sum)
    [[ -f $stamp && $(<"$stamp") == "$recipe" ]] && return
    say "making $1 (log: $cache/$1.log)"
    rm -f "$stamp"
    "make_$1" >"$cache/$1.log" 2>&1 &
    wait $! || { tail -n 20 "$cache/$1.log" >&2; say "making $1 failed"; return 1; }
    echo "$recipe" >"$stamp"
}

install_host_packages() {
    local package missing=()
    for package in "${host_packages[@]}"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

# Prints a keyring that can verify Debian 13: the host's, and any key that an older host lacks, fetched by its fingerprint.
debian_keyring() {
    local keyring=$cache/debian-13.gpg home key
    home=$(mktemp -d)
    cat /usr/share/keyrings/debian-archive-keyring.gpg >"$keyring"
    for key in "${trixie_keys[@]}"; do
        [[ $(gpg --homedir "$home" --show-keys --with-colons "$keyring") != *"$key"* ]] || continue
        curl -fsS "https://keyserver.ubuntu.com/pks/lookup?op=get&search=0x$key" | gpg --homedir "$home" --import
        gpg --homedir "$home" --export "$key" >>"$keyring"
    done
    rm -rf "$home"
    echo "$keyring"
}

make_image() {
    local root=$cache/image
    rm -rf --one-file-system "$root" "$cache/debs"
    mkdir "$cache/debs"
    # shellcheck disable=SC2016 # mmdebstrap expands the hook.
    debs=$cache/debs mmdebstrap --variant=minbase --keyring="$(debian_keyring)" --include="$image_packages" \
        --customize-hook='cd "$debs" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download chrony' \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
        --dpkgopt='path-exclude=/usr/share/locale/*' trixie "$root"
    # Only a node's own user-data may start etcd or containerd. Timers would make boots differ.
    rm -f "$root"/etc/systemd/system/{etcd2.service,*.wants/{etcd.service,containerd.service,*.timer,e2scrub*}}
    rm -f "$root"/{usr/lib/systemd/system,etc/init.d}/{etcd,containerd}{,.service} "$root"/etc/{hostname,resolv.conf}
    rm -rf "$root/var/lib/etcd"
    : >"$root/etc/machine-id"
    # etcd is no part of a stock image: it moves to the mirror, in upstream's layout.
    local name=etcd-v$etcd-linux-amd64 release=$cache/mirror/github.com/etcd-io/etcd/releases/download/v$etcd
    [[ $(chroot "$root" etcd --version) == *"Version: $etcd"* ]]
    mkdir -p "$release"
    tar -C "$root/usr/bin" --transform "s,^,$name/," -cf - etcd etcdctl etcdutl | gzip -1n >"$release/$name.tar.gz"
    rm "$root/usr/bin/etcd"
}

# The one pod image, as an archive for `ctr images import`.
make_pod_image() {
    local work applet
    work=$(mktemp -d)
    mkdir -p "$work"/root/{bin,tmp}
    chmod 1777 "$work/root/tmp"
    cp "$cache/image/usr/bin/busybox" "$work/root/bin/"
    for applet in $("$work/root/bin/busybox" --list); do
        [[ $applet == busybox ]] || ln -s busybox "$work/root/bin/$applet"
    done
    tar -C "$work/root" -cf "$work/layer.tar" bin tmp
    printf '{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/bin"],"Entrypoint":["/bin/sleep","2147483647"]},
        "rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' "$(sha256sum <"$work/layer.tar" | cut -c-64)" >"$work/config.json"
    echo '[{"Config":"config.json","RepoTags":["localhost/busybox:lab"],"Layers":["layer.tar"]}]' >"$work/manifest.json"
    tar -C "$work" -cf "$cache/busybox.tar" manifest.json config.json layer.tar
    rm -rf "$work"
}

# Two signed apt repositories. Nodes know and trust `main`; `extra` is for user-data to add.
make_apt() {
    local work row repository name version
    work=$(mktemp -d)
    rm -rf "$cache/apt"
    mkdir -p "$cache"/apt/{main,extra}/{pool,dists/trixie/main/binary-amd64}
    cp "$cache"/debs/chrony_*.deb "$cache/apt/main/pool/chrony.deb"
    for row in main:lab-hello:1.0 main:lab-hello:2.0 main:lab-tool:1.0 extra:lab-extra:1.0; do
        IFS=: read -r repository name version <<<"$row"
        install -d -m 755 "$work/$name"/{DEBIAN,usr/share/lab}
        echo "$version" >"$work/$name/usr/share/lab/$name"
        printf '%s\n' "Package: $name" "Version: $version" "Architecture: all" "Maintainer: berth" \
            "Description: a package for tests" >"$work/$name/DEBIAN/control"
        dpkg-deb --build "$work/$name" "$cache/apt/$repository/pool/"
    done
    for repository in main extra; do
        cd "$cache/apt/$repository"
        gpg --homedir "$work" --batch --passphrase '' --quick-generate-key "lab-$repository" ed25519 sign never
        gpg --homedir "$work" --armor --export "lab-$repository" >key.asc
        apt-ftparchive packages pool >dists/trixie/main/binary-amd64/Packages
        apt-ftparchive -o APT::FTPArchive::Release::Codename=trixie release dists/trixie >"$work/Release"
        gpg --homedir "$work" --local-user "lab-$repository" --clearsign <"$work/Release" >dists/trixie/InRelease
    done
    gpgconf --homedir "$work" --kill gpg-agent
    rm -rf "$work"
}

make_python() {
    local tools
    read -ra tools <<<"$python_tools"
    rm -rf "$cache/venv"
    python3 -m venv "$cache/venv"
    "$cache/venv/bin/pip" install --quiet "${tools[@]}"
    ln -sf ../venv/bin/cfn-lint "$cache/bin/cfn-lint"
}

# AWS's managed policies and instance types, as moto has recorded them.
make_catalog() {
    local moto=("$cache"/venv/lib/python*/site-packages/moto)
    mkdir -p "$cache/catalog"
    sed '1,/"""/d; s/"""$//' "${moto[0]}/iam/aws_managed_policies.py" >"$cache/catalog/policies.json"
    gzip -dc "${moto[0]}/ec2/resources/instance_types.json.gz" >"$cache/catalog/instance-types.json"
}

# mirror_kubernetes VERSION: puts a release in the mirror, as the latest of its minor version.
mirror_kubernetes() {
    local work program path=dl.k8s.io/release/v$1/bin/linux/amd64
    work=$(mktemp -d -p "$cache")
    if command -v micromamba; then
        micromamba create -y -p "$work/conda" -c conda-forge kubernetes-{server,node,client}="$1"
        for program in kubectl "${node_programs[@]}"; do cp "$work/conda/bin/$program" "$work/"; done
        rm -rf "$work/conda"
    else
        for program in kubectl "${node_programs[@]}"; do
            curl -fsSL --retry 3 -o "$work/$program" "https://$path/$program"
            echo "$(curl -fsSL --retry 3 "https://$path/$program.sha256")  $work/$program" | sha256sum --check
        done
    fi
    chmod 755 "$work"/*
    mkdir -p "$cache/mirror/$path"
    mv "$work"/* "$cache/mirror/$path/"
    rmdir "$work"
    printf 'v%s' "$1" >"$cache/mirror/dl.k8s.io/release/stable-${1%.*}.txt"
}

make_kubernetes() {
    mirror_kubernetes "$older_kubernetes"
    mirror_kubernetes "$kubernetes"
    mv "$cache/mirror/dl.k8s.io/release/v$kubernetes/bin/linux/amd64/kubectl" "$cache/bin/"
}

# CoreDNS's program, for its image.
make_coredns() {
    local work name=coredns_${coredns}_linux_amd64.tgz release=https://github.com/coredns/coredns/releases/download/v$coredns
    work=$(mktemp -d)
    if command -v micromamba; then
        micromamba create -y -p "$work/conda" -c conda-forge coredns="$coredns"
        cp "$work/conda/bin/coredns" "$work/"
    else
        curl -fsSL --retry 3 -o "$work/$name" "$release/$name"
        echo "$(curl -fsSL --retry 3 "$release/$name.sha256" | cut -c-64)  $work/$name" | sha256sum --check
        tar -C "$work" -xzf "$work/$name" coredns
    fi
    tar -C "$work" --mode=755 -cf "$cache/coredns.tar" coredns
    rm -rf "$work"
}

# The tools that the stand-ins' images need, with their libraries.
make_pod_tools() {
    local work tool library
    work=$(mktemp -d)
    mkdir "$work"/{bin,sbin}
    cp "$cache/image/usr/bin/busybox" "$work/bin/"
    for tool in cp sh; do ln -s busybox "$work/bin/$tool"; done
    for tool in /usr/bin/ip /usr/sbin/bridge /usr/sbin/nft; do
        cp "$cache/image$tool" "$work/sbin/"
        for library in $(chroot "$cache/image" ldd "$tool" | grep -o '/[^ ]*'); do
            mkdir -p "$work${library%/*}"
            chroot "$cache/image" cat "$library" >"$work$library"
            chmod 755 "$work$library"
        done
    done
    tar -C "$work" -cf "$cache/pod-tools.tar" bin lib lib64 sbin
    rm -rf "$work"
}

# What EKS's control plane runs, and the layer of the AMI that has the kubelet.
make_eks() {
    local program release=$cache/mirror/dl.k8s.io/release/v$kubernetes/bin/linux/amd64
    mkdir -p "$cache"/eks/{bin,ami/usr/bin}
    for program in kube-{apiserver,controller-manager,scheduler}; do ln -f "$release/$program" "$cache/eks/bin/"; done
    ln -f "$release/kubelet" "$cache/eks/ami/usr/bin/"
    tar -C "$cache/eks/bin" --strip-components=1 --wildcards -xzf \
        "$cache/mirror/github.com/etcd-io/etcd/releases/download/v$etcd/etcd-v$etcd-linux-amd64.tar.gz" '*/etcd'
    echo "${kubernetes%.*}" >"$cache/eks/version"
}

# The layer of the AMI that has Kubernetes and etcd. The image has etcd's tools already.
make_full_ami() {
    local program bin=$cache/full-ami/usr/local/bin
    mkdir -p "$bin"
    for program in "${node_programs[@]}"; do
        ln -f "$cache/mirror/dl.k8s.io/release/v$kubernetes/bin/linux/amd64/$program" "$bin/"
    done
    ln -f "$cache/eks/bin/etcd" "$bin/"
}

# The layer that makes the image a whole machine's, with the network tools of Debian's cloud image.
make_vm() {
    local work
    work=$(mktemp -d -p "$cache")
    rm -rf "$cache/vm"
    mkdir "$cache/vm" "$work"/{root,work}
    # shellcheck disable=SC2016 # The inner shell expands these.
    cache=$cache work=$work packages=${vm_packages[*]} unshare --mount sh -euc '
        mount -t overlay -o "lowerdir=$cache/image,upperdir=$cache/vm,workdir=$work/work" overlay "$work/root"
        cd "$work/root"
        mount -t proc proc proc
        mount --rbind /dev dev
        cp /etc/hosts /etc/resolv.conf etc/
        printf "#!/bin/sh\nexit 101\n" | install /dev/stdin usr/sbin/policy-rc.d
        # The root disk needs no module. So the network driver is loaded late, by udev.
        echo MODULES=list | install -Dm 644 /dev/stdin etc/initramfs-tools/conf.d/lab
        chroot . apt-get update -qq
        DEBIAN_FRONTEND=noninteractive chroot . apt-get install -qq -y --no-install-recommends $packages
        chroot . apt-get distclean
        rm etc/hosts etc/.resolv.conf.*.bak usr/sbin/policy-rc.d
        find etc/systemd/system -name "*.timer" -delete'
    rm -rf "$work"
}

# Ignition's program alone. Its package belongs in an initramfs, and is not installed.
make_ignition() {
    local work
    work=$(mktemp -d)
    cd "$work"
    apt-get download ignition || { apt-get update -qq && apt-get download ignition; }
    dpkg-deb --extract ignition_*.deb .
    install usr/lib/dracut/modules.d/*ignition/ignition "$cache/bin/ignition-apply"
    rm -rf "$work"
}

((EUID == 0)) || { say "run this as root: it installs packages and builds a system image"; exit 1; }
[[ $(uname -m) == x86_64 ]] || { say "the lab runs on x86-64 only"; exit 1; }
mkdir -p "$cache"/{bin,stamps}
exec 9>"$cache/lock"
flock 9
[[ ${1-} != vm ]] || host_packages+=(qemu-system-x86 openssh-client)
[[ ${1-} != bench ]] || host_packages+=(time)
install_host_packages

jobs=()
{ step image "$image_packages" "$etcd"; step pod_image "$image_packages"; step apt "$image_packages"; } & jobs+=($!)
{ step python "$python_tools"; step catalog "$python_tools"; } & jobs+=($!)
{ step kubernetes "$kubernetes" "$older_kubernetes" "${node_programs[@]}"; step coredns "$coredns"; } & jobs+=($!)
status=0
for job in "${jobs[@]}"; do wait "$job" || status=1; done
((status == 0)) || exit 1
step pod_tools "$image_packages"
step eks "$kubernetes" "$etcd"
step full_ami "$kubernetes" "$etcd" "${node_programs[@]}"
[[ ${1-} != bench ]] || step ignition
[[ ${1-} != vm ]] || step vm "$image_packages" "${vm_packages[@]}"
