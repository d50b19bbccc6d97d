name: sluice
version: ${VERSION}
arch: ${ARCH}
section: admin
maintainer: The Sluice maintainers
description: A cluster workload manager that takes Slurm's commands
license: Apache-2.0
# For containers.
depends: [util-linux]
suggests: [apptainer]
# Lua is for job_submit.lua.
overrides:
  deb:
    recommends: [runc, squashfs-tools, lua5.4 | lua5.3]
  rpm:
    recommends: [runc, squashfs-tools, lua]
contents:
  - {src: "dist/sluice_${VERSION}_linux_${ARCH}", dst: /usr/bin/sluice, expand: true}
  - {src: packaging/sluice-agent.service, dst: /usr/lib/systemd/system/sluice-agent.service}
  - {src: packaging/sluice-controller.service, dst: /usr/lib/systemd/system/sluice-controller.service}
  - {src: packaging/sluice-server.service, dst: /usr/lib/systemd/system/sluice-server.service}
  - {src: packaging/sluice.target, dst: /usr/lib/systemd/system/sluice.target}
  - {src: packaging/logind.conf, dst: /usr/lib/systemd/logind.conf.d/sluice.conf}
  - {src: dist/share/man/*, dst: /usr/share/man/man1/}
  - {src: dist/share/completion.bash, dst: /usr/share/bash-completion/completions/sluice}
  - {src: dist/share/completion.zsh, dst: /usr/share/zsh/vendor-completions/_sluice, packager: deb}
  - {src: dist/share/completion.zsh, dst: /usr/share/zsh/site-functions/_sluice, packager: rpm}
  - {src: dist/share/completion.fish, dst: /usr/share/fish/vendor_completions.d/sluice.fish}
  - {src: packaging/monitoring/*, dst: /usr/share/sluice/monitoring/}
  - {src: packaging/ssh/*, dst: /usr/share/sluice/ssh/}
  - {src: docs/*, dst: /usr/share/doc/sluice/}
  - {src: CHANGELOG.md, dst: /usr/share/doc/sluice/CHANGELOG.md}
  - {src: LICENSE, dst: /usr/share/doc/sluice/copyright}
scripts:
  postinstall: packaging/postinstall
  preremove: packaging/preremove
  postremove: packaging/postremove
