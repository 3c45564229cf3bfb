#!/bin/sh
# Oracle's images admit SSH alone, and the subnet's security list already decides who may connect.
# Their outbound rules stay, since those guard the boot volume's iSCSI address.
if command -v firewall-cmd >/dev/null; then
    firewall-cmd --set-default-zone=trusted
else
    iptables -I INPUT -j ACCEPT && netfilter-persistent save
fi
# Oracle Linux keeps its root on LVM, which cloud-init does not grow.
if [ -x /usr/libexec/oci-growfs ]; then
    LANG=C /usr/libexec/oci-growfs -y
fi
