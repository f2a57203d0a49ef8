# packaging/build sets the variables.
name: lbctl
version: ${VERSION}
release: 1
arch: ${ARCH}
section: net
priority: optional
maintainer: The lbctl authors
homepage: https://github.com/lbctl/lbctl
license: MIT
description: |-
  Layer-4 load balancer in XDP
  It forwards TCP and UDP by consistent hashing. Adding, draining or reweighting
  backends breaks no connection, nor does restarting or upgrading the daemon.

# Directories that other packages own are named file by file, since rpm would claim a tree.
contents:
  - {expand: true, src: "${TREE}/bin/lbctl", dst: /usr/bin/lbctl}
  - {expand: true, src: "${TREE}/lib/systemd/system/lbctl.service", dst: /usr/lib/systemd/system/lbctl.service}
  - {expand: true, src: "${TREE}/share/man/man8/*", dst: /usr/share/man/man8/}
  - {expand: true, src: "${TREE}/share/bash-completion/completions/*", dst: /usr/share/bash-completion/completions/}
  - {expand: true, src: "${TREE}/share/fish/vendor_completions.d/*", dst: /usr/share/fish/vendor_completions.d/}
  - {expand: true, src: "${TREE}/share/zsh/site-functions/*", dst: /usr/share/zsh/site-functions/, packager: rpm}
  - {expand: true, src: "${TREE}/share/zsh/site-functions/*", dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {expand: true, src: "${TREE}/share/lbctl", dst: /usr/share/lbctl, type: tree}
  - {expand: true, src: "${TREE}/share/doc/lbctl", dst: /usr/share/doc/lbctl, type: tree}
  - {dst: /etc/lbctl, type: dir, file_info: {mode: 0700}}

scripts:
  postinstall: packaging/postinstall
  preremove: packaging/preremove
  postremove: packaging/postremove

rpm:
  buildhost: localhost # in place of the builder's name
