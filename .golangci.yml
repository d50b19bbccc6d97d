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
    # Imports point one way: from the edges toward the model.
    depguard:
      rules:
        vocabulary:
          files: ["**/internal/base/hostlist/*.go", "**/internal/base/units/*.go", "**/internal/base/bitset/*.go", "!$test"]
          deny:
            - pkg: github.com/sluice-hpc/sluice
              desc: the vocabulary imports nothing of ours
        core:
          list-mode: strict
          files:
            - "**/internal/model/job/*.go"
            - "**/internal/model/node/*.go"
            - "**/internal/core/account/*.go"
            - "**/internal/core/topology/*.go"
            - "**/internal/core/sched/**/*.go"
            - "**/internal/core/sched/*.go"
            - "**/internal/core/state/*.go"
            - "!$test"
          allow:
            - $gostd
            - github.com/tidwall/btree
            - google.golang.org/protobuf
            - github.com/sluice-hpc/sluice/api$
            - github.com/sluice-hpc/sluice/internal/core/account
            - github.com/sluice-hpc/sluice/internal/base/bitset
            - github.com/sluice-hpc/sluice/internal/base/fault
            - github.com/sluice-hpc/sluice/internal/base/hostlist
            - github.com/sluice-hpc/sluice/internal/model/job
            - github.com/sluice-hpc/sluice/internal/model/node
            - github.com/sluice-hpc/sluice/internal/core/sched
            - github.com/sluice-hpc/sluice/internal/core/topology
            - github.com/sluice-hpc/sluice/internal/base/units
          deny:
            - pkg: os
              desc: the model and the core do no I/O
            - pkg: net
              desc: the model and the core do no I/O
        services:
          files: ["**/internal/**", "!**/internal/cli/**", "!$test"]
          deny:
            - pkg: github.com/sluice-hpc/sluice/internal/cli$
              desc: only commands import commands
            - pkg: github.com/sluice-hpc/sluice/internal/cli/
              desc: only commands import commands
        keeper:
          files: ["**/internal/host/keeper/**", "**/internal/model/step/**", "**/internal/host/spawn/**", "**/internal/host/pmi/**", "!$test"]
          deny:
            - pkg: github.com/sluice-hpc/sluice/internal/control/controller
              desc: running work does not depend on the controller
            - pkg: github.com/sluice-hpc/sluice/internal/core/state
              desc: running work does not depend on the controller
  exclusions:
    generated: strict
    presets: [std-error-handling]

formatters:
  enable: [gofmt]
