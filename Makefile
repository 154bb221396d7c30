GOLANGCI_LINT ?= golangci-lint
BUF ?= buf

.PHONY: build test race lint generate bench

build:
	go build -o ruche ./cmd/ruche

# One package at a time: several run clusters, which need the processors to hold elections on time.
test:
	go test -p 1 ./...

race:
	go test -p 1 -race ./api/... ./cluster/... ./internal/... ./transport/...

lint:
	go vet ./...
	$(GOLANGCI_LINT) run
	$(BUF) lint
	$(BUF) format --diff --exit-code

generate:
	$(BUF) format --write
	$(BUF) generate

bench:
	go test -p 1 -run '^$$' -bench . -benchtime 3s ./fsm ./api/client
