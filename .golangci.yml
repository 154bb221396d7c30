version: "2"

run:
  build-tags: [system]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocognit
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    gocognit:
      min-complexity: 25
    depguard:
      rules:
        # Replicas must agree, so the state machine gets no source of difference.
        fsm:
          list-mode: strict
          files:
            - "**/fsm/*.go"
            - "**/fsm/internal/**/*.go"
            - "**/internal/archive/*.go"
            - "**/internal/glob/*.go"
            - "**/internal/grant/*.go"
            - "**/internal/spelling/*.go"
            - "!$test"
          allow:
            - bufio$
            - bytes$
            - cmp$
            - crypto/sha256$
            - encoding/binary$
            - encoding/hex$
            - errors$
            - fmt$
            - io$
            - iter$
            - math$
            - slices$
            - sort$
            - strconv$
            - strings$
            - time$
            - unicode/utf8$
            - github.com/agnivade/levenshtein
            - github.com/cespare/xxhash/v2
            - github.com/ruchehq/ruche/api$
            - github.com/ruchehq/ruche/fsm/internal
            - github.com/ruchehq/ruche/internal/archive$
            - github.com/ruchehq/ruche/internal/glob
            - github.com/ruchehq/ruche/internal/grant
            - github.com/ruchehq/ruche/internal/refuse
            - github.com/ruchehq/ruche/internal/spelling
            - github.com/ruchehq/ruche/internal/store
            - github.com/ruchehq/ruche/internal/wire
            - github.com/tidwall/btree
            - google.golang.org/protobuf
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker|Local|LoadLocation)$
          msg: the state machine sees only the cluster clock
        - pattern: ^timestamppb\.Now$
          msg: the state machine sees only the cluster clock
        - pattern: ^(os\.Std(out|err)|fmt\.Print.*|log\.(Print|Fatal).*|cobra\.Command\.(Print.*|OutOrStd.*|ErrOrStderr))$
          msg: others' text must not steer a terminal, so write through package output
  exclusions:
    generated: strict
    presets:
      - std-error-handling
    rules:
      - linters: [forbidigo]
        text: cluster clock
        path-except: ^fsm/
      - linters: [forbidigo]
        text: package output
        path-except: ^cmd/ruche/internal/
      - linters: [forbidigo]
        source: output\.(To|Filter)\(
      # Subtests add up to a score that says nothing of any one of them.
      - linters: [forbidigo, gocognit]
        path: _test\.go$

formatters:
  enable:
    - gofmt
