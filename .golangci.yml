version: "2"

run:
  timeout: 20m
  build-tags: [external, ansible, kopf]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - gosec
    - intrange
    - makezero
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - noctx
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        - os.Remove # Best effort, wherever the error is not looked at.
        - os.RemoveAll
        - (io.Closer).Close
        - (io.ReadCloser).Close
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^testing\.(T|B|F|TB)\.Skip
          msg: a skipped test proves nothing
    gosec:
      excludes:
        - G104 # errcheck's job
        - G204 # The tools run programs,
        - G304 # and read files, that their user names.
        - G404 # Seeded schedules and jitter need no secrecy.
    govet:
      enable: [nilness, unusedwrite]
    modernize:
      disable: [reflecttypeassert] # To an interface, it compares method sets at every call.
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    warn-unused: false
    rules:
      - path: _test\.go
        linters: [gosec]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/truce-k8s/truce]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
