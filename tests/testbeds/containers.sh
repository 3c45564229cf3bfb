#!/bin/bash
# A host that runs containers, and a private registry on its loopback. Log in with `ssh -F DIR/ssh_config node`.
#   ENGINE               podman, for a login as root, or docker, for an ordinary account that may use its socket
#   DOCKER               the unpacked Debian packages of Docker and the registry
#   REGISTRY_USERS       a line of an htpasswd file
#   CONTAINERS_SSH_PORT  loopback port of the host outside the testbed
# The images hold busybox alone: localhost/root:1, localhost/root:2, localhost/user:1 (as 1234:1234), localhost/empty:1.
# shellcheck source=tests/testbeds/sandbox.sh
source "$(dirname "$0")/sandbox.sh"

inside() {
    local account=0 release
    hostname vm1
    mount -t tmpfs tmpfs /dev/shm # podman keeps its locks here
    # Both engines write under /etc.
    mkdir etc bin
    mount -t tmpfs tmpfs etc
    cp -a /etc/. etc
    mount --bind etc /etc
    export HOME=$DIR/root PATH=$DIR/bin:/usr/sbin:/usr/bin:/sbin:/bin
    if [[ $ENGINE == docker ]]; then
        account=1500
        cp "$DOCKER/usr/bin/docker" bin
        PATH=$PATH:$DOCKER/usr/sbin:$DOCKER/usr/bin daemon "$DOCKER/usr/sbin/dockerd" --group 100 --bridge none --iptables=false
        wait_for docker ps
    else
        printf '%s\n' '[[registry]]' 'location = "127.0.0.1:5000"' 'insecure = true' >/etc/containers/registries.conf
    fi

    mkdir -p image/{bin,tmp,etc} empty
    chmod 1777 image/tmp
    cp /bin/busybox image/bin
    chroot image /bin/busybox --install -s /bin
    for release in 1 2; do
        echo "$release" >image/etc/release
        tar -c -C image . | "$ENGINE" import -c 'ENV PYTHONPATH=/image' -c 'ENV PATH=/opt/app:/bin' - "localhost/root:$release"
    done
    tar -c -C image . | "$ENGINE" import -c 'USER 1234:1234' -c 'ENTRYPOINT ["/bin/false"]' - localhost/user:1
    tar -c -C empty . | "$ENGINE" import - localhost/empty:1

    echo "$REGISTRY_USERS" >htpasswd
    printf '%s\n' 'version: 0.1' 'http: {addr: "127.0.0.1:5000"}' "storage: {filesystem: {rootdirectory: $DIR/registry}}" \
        "auth: {htpasswd: {realm: testbed, path: $DIR/htpasswd}}" >registry.yaml
    daemon "$DOCKER/usr/bin/docker-registry" serve registry.yaml
    wait_for grep -q listening log/docker-registry.log
    serve_ssh "$account" "$CONTAINERS_SSH_PORT" "PATH=$PATH"
}

ready() { expose "$CONTAINERS_SSH_PORT"; }

main "$@"
