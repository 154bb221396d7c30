.PHONY: build test test-python race lint generate generated breaking baseline bench dist

build:
	go build -o ruche ./cmd/ruche

# One package at a time: several run clusters, which need the processors to hold elections on time.
test:
	go test -p 1 ./...

test-python: build
	cd api/python && RUCHE_BINARY=$(CURDIR)/ruche python3 -m unittest discover -s tests

race:
	go test -p 1 -race ./api/... ./cluster/... ./transport/...

lint: breaking
	go vet ./...
	go mod tidy -diff
	golangci-lint run
	buf lint
	buf format --diff --exit-code
	cd api/python && ruff check && ruff format --check && mypy

generate:
	buf format --write
	buf generate

# Fails if the committed code is not what the .proto files give.
generated: generate
	git diff --exit-code -- '*.pb.go'
	test -z "$$(git ls-files --others -- '*.pb.go')"

# Fails if the .proto files would break a client, or a data folder, of the last release.
breaking:
	buf breaking --against api/baseline.binpb

# Run at a release, and commit the result.
baseline:
	buf build --exclude-source-info --output api/baseline.binpb

bench:
	go test -p 1 -run '^$$' -bench . -benchtime 3s ./fsm ./api/client

dist:
	packaging/dist.sh
