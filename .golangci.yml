version: "2"

run:
  timeout: 10m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocognit
    - gocritic
    - intrange
    - lll
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    gocognit:
      min-complexity: 35
    lll:
      line-length: 130
      tab-width: 4
    misspell:
      locale: ""
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      # Slurm's messages, which tools match, are capitalised.
      checks: [all, -ST1005, -QF1008]
    revive:
      rules:
        - name: package-comments
        - name: exported
          arguments: [disableStutteringCheck]
        - name: context-as-argument
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming
        - name: redefines-builtin-id
        - name: superfluous-else
        - name: unreachable-code
        - name: var-naming
    # One rule for each folder of internal/: what it may import of ours. docs/architecture.md gives the reasons.
    depguard:
      rules:
        pb:
          list-mode: lax
          files: ["**/internal/pb/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api
            - github.com/sluice-hpc/sluice/internal/pb
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: the schemas import only each other}
        base:
          list-mode: lax
          files: ["**/internal/base/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api$
            - github.com/sluice-hpc/sluice/internal/base
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: base knows nothing of jobs}
        model:
          list-mode: lax
          files: ["**/internal/model/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api$
            - github.com/sluice-hpc/sluice/internal/pb
            - github.com/sluice-hpc/sluice/internal/base
            - github.com/sluice-hpc/sluice/internal/model
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: the model rests on base alone}
            - {pkg: os, desc: it does no I/O}
            - {pkg: net, desc: it does no I/O}
        slurm:
          list-mode: lax
          files: ["**/internal/slurm/**", "!**/internal/slurm/view/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api
            - github.com/sluice-hpc/sluice/internal/pb
            - github.com/sluice-hpc/sluice/internal/base
            - github.com/sluice-hpc/sluice/internal/model
            - github.com/sluice-hpc/sluice/internal/slurm
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: Slurm's languages serve commands and servers alike}
        slurm-view:
          list-mode: lax
          files: ["**/internal/slurm/view/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api$
            - github.com/sluice-hpc/sluice/internal/pb
            - github.com/sluice-hpc/sluice/internal/base
            - github.com/sluice-hpc/sluice/internal/model
            - github.com/sluice-hpc/sluice/internal/slurm
            - github.com/sluice-hpc/sluice/internal/core/account
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: a view only words the records that it is given}
            - {pkg: os, desc: what depends on the reader is passed in}
            - {pkg: net, desc: it calls nobody}
        core:
          list-mode: lax
          files: ["**/internal/core/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api$
            - github.com/sluice-hpc/sluice/internal/pb
            - github.com/sluice-hpc/sluice/internal/base
            - github.com/sluice-hpc/sluice/internal/model
            - github.com/sluice-hpc/sluice/internal/core
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: the core rests on the model alone}
            - {pkg: os, desc: it does no I/O}
            - {pkg: net, desc: it does no I/O}
        state:
          files: ["**/internal/core/state/*.go", "**/internal/core/ledger/*.go", "!$test"]
          deny:
            - {pkg: github.com/sluice-hpc/sluice/internal/core/admit, desc: a replay must not judge a request again}
            - {pkg: github.com/sluice-hpc/sluice/internal/core/account/manage, desc: a replay must not judge a request again}
            - {pkg: github.com/sluice-hpc/sluice/internal/model/jobspec, desc: a replay must not judge a request again}
            - {pkg: github.com/sluice-hpc/sluice/internal/core/sched, desc: a replay must not place a job again}
            - {pkg: github.com/sluice-hpc/sluice/internal/core/topology, desc: a replay must not place a job again}
        net:
          list-mode: lax
          files: ["**/internal/net/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api
            - github.com/sluice-hpc/sluice/internal/pb
            - github.com/sluice-hpc/sluice/internal/base
            - github.com/sluice-hpc/sluice/internal/model
            - github.com/sluice-hpc/sluice/internal/net
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: transports know nothing of what they carry}
        client:
          list-mode: lax
          files: ["**/internal/client/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api
            - github.com/sluice-hpc/sluice/internal/pb
            - github.com/sluice-hpc/sluice/internal/base
            - github.com/sluice-hpc/sluice/internal/model
            - github.com/sluice-hpc/sluice/internal/net
            - github.com/sluice-hpc/sluice/internal/client
            - github.com/sluice-hpc/sluice/internal/slurm/view$
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: the client imports no server}
        host:
          list-mode: lax
          files: ["**/internal/host/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api
            - github.com/sluice-hpc/sluice/internal/pb
            - github.com/sluice-hpc/sluice/internal/base
            - github.com/sluice-hpc/sluice/internal/model
            - github.com/sluice-hpc/sluice/internal/net
            - github.com/sluice-hpc/sluice/internal/host
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: running work does not depend on the controller}
        control:
          list-mode: lax
          files: ["**/internal/control/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api
            - github.com/sluice-hpc/sluice/internal/pb
            - github.com/sluice-hpc/sluice/internal/base
            - github.com/sluice-hpc/sluice/internal/model
            - github.com/sluice-hpc/sluice/internal/slurm
            - github.com/sluice-hpc/sluice/internal/core
            - github.com/sluice-hpc/sluice/internal/net
            - github.com/sluice-hpc/sluice/internal/control
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: a controller imports no host code and no command}
        tools:
          list-mode: lax
          files: ["**/internal/tools/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api
            - github.com/sluice-hpc/sluice/internal/pb
            - github.com/sluice-hpc/sluice/internal/base
            - github.com/sluice-hpc/sluice/internal/model
            - github.com/sluice-hpc/sluice/internal/slurm
            - github.com/sluice-hpc/sluice/internal/net
            - github.com/sluice-hpc/sluice/internal/client
            - github.com/sluice-hpc/sluice/internal/tools
            - github.com/sluice-hpc/sluice/internal/core/account/manage
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: tools use the cluster as any client does}
        upgrade:
          list-mode: lax
          files: ["**/internal/upgrade/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/api
            - github.com/sluice-hpc/sluice/internal/pb
            - github.com/sluice-hpc/sluice/internal/base
            - github.com/sluice-hpc/sluice/internal/model
            - github.com/sluice-hpc/sluice/internal/core
            - github.com/sluice-hpc/sluice/internal/control
            - github.com/sluice-hpc/sluice/internal/upgrade
          deny:
            - {pkg: github.com/sluice-hpc/sluice, desc: an upgrade only rewrites stored state}
        format1:
          list-mode: lax
          files: ["**/internal/upgrade/internal/**", "!$test"]
          deny:
            - {pkg: github.com/sluice-hpc/sluice/internal/pb, desc: the frozen copy has its own schema}
            - {pkg: github.com/sluice-hpc/sluice/internal/model, desc: the frozen copy must not follow today's rules}
            - {pkg: github.com/sluice-hpc/sluice/internal/core, desc: the frozen copy must not follow today's rules}
            - {pkg: github.com/sluice-hpc/sluice/internal/control, desc: the frozen copy must not follow today's rules}
        daemon:
          files: ["**/internal/daemon/**", "!$test"]
          deny:
            - {pkg: github.com/sluice-hpc/sluice/internal/cli, desc: only commands import commands}
        cli:
          list-mode: lax
          files: ["**/internal/cli/**", "!$test"]
          allow:
            - github.com/sluice-hpc/sluice/internal/cli$
            - github.com/sluice-hpc/sluice/internal/cli/acctopt$
            - github.com/sluice-hpc/sluice/internal/cli/allocation$
            - github.com/sluice-hpc/sluice/internal/cli/interactive$
            - github.com/sluice-hpc/sluice/internal/cli/jobopt$
            - github.com/sluice-hpc/sluice/internal/cli/listopt$
            - github.com/sluice-hpc/sluice/internal/client # its path begins as that of cli does
          deny:
            - {pkg: github.com/sluice-hpc/sluice/internal/cli, desc: no command imports another command}
            - {pkg: github.com/sluice-hpc/sluice/internal/core/state, desc: a command asks the controller}
  exclusions:
    generated: strict
    presets: [std-error-handling]
    rules:
      # A frozen copy of release 0.1.0's state machine keeps that release's style.
      - path: ^internal/upgrade/internal/
        linters: [gocognit, lll, unparam]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
