.PHONY: build node-modules test test-system test-e2e test-system-rest test-python test-typescript race fuzz faults mutants lint generate generated breaking baseline bench bench-console dist

build:
	go build -o ruche ./cmd/ruche

CONSOLE = transport/internal/console
JAVASCRIPT = $(CONSOLE) cmd/ruche/e2e/testdata/javascript api/typescript

# The tests that Node runs, of the console and of the TypeScript clients, skip without these. Code generation needs them too.
node-modules:
	set -e; for folder in $(JAVASCRIPT); do (cd $$folder && npm ci --ignore-scripts --no-audit --no-fund); done

# The unit, story and in-process tests.
test:
	go test ./...

test-e2e test-system-rest test-python test-typescript: export RUCHE_BINARY = $(CURDIR)/ruche

# The end-to-end tests take as long as all the others, so they run beside them. No more than two packages run at
# a time: several run clusters, which need the processors to hold elections on time.
test-system:
	$(MAKE) --jobs 2 --keep-going test-e2e test-system-rest

# No cached results: Go's cache does not watch the binary.
SYSTEM_TEST = -tags system -count=1 -p 1 -timeout 30m

test-e2e: build
	go test $(SYSTEM_TEST) ./cmd/ruche/e2e

# In packages that have quick tests too, the slow ones have names that start with TestSystem.
test-system-rest: build
	go test $(SYSTEM_TEST) ./cmd/ruche ./cmd/ruche-faults ./packaging ./tests/conformance
	go test $(SYSTEM_TEST) -run '^TestSystem' $$(grep -rl --include '*_test.go' '^func TestSystem' . | xargs dirname | sort -u)
	go test -C cmd/ruche-bench $(SYSTEM_TEST) ./...

test-python: build
	cd api/python && python3 -m unittest discover -s tests

test-typescript: build node-modules
	cd api/typescript && npm test

race:
	go test -p 1 -race $(RACEFLAGS) ./api/... ./cluster/... ./transport/...

FAULTS ?= --runs 10

# A test build adds clock jumps and slow and failing disks to the faults that any build can have.
faults:
	go build -o bin/ ./cmd/ruche-faults
	bin/ruche-faults build bin/ruche-hooked
	bin/ruche-faults --binary bin/ruche-hooked $(FAULTS)

mutants:
	go run ./cmd/ruche-faults mutants

FUZZTIME ?= 30s

# Go fuzzes one target at a time. By default it may spend a minute shrinking each new input.
fuzz:
	set -e; for package in $$(go list ./...); do \
		tests=$$(go test -list '^Fuzz' $$package); \
		for target in $$(echo "$$tests" | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x $$package; \
		done; \
	done

# The cache is keyed by content but stores absolute paths. If two checkouts shared one,
# the rules in .golangci.yml that go by path would be applied to the other's paths.
export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/lint-cache

lint: breaking node-modules
	go vet -tags system ./...
	go mod tidy -diff
	golangci-lint run
	cd cmd/ruche-bench && go vet -tags system ./... && go mod tidy -diff && golangci-lint run
	buf lint
	buf format --diff --exit-code
	ruff check api/python tests/conformance/drivers/python
	ruff format --check api/python tests/conformance/drivers/python
	cd api/python && mypy
	set -e; for folder in $(JAVASCRIPT); do (cd $$folder && npm run --silent lint); done

generate: node-modules
	buf format --write
	buf generate

GENERATED = '*.pb.go' api/openapi.json api/typescript/src/gen $(CONSOLE)/site/lib

# Fails if a committed file is not what the .proto files, or the console's pinned libraries, give.
generated: generate
	cd $(CONSOLE) && npm run --silent lib
	git diff --exit-code -- $(GENERATED)
	test -z "$$(git ls-files --others -- $(GENERATED))"

# Fails if the .proto files would break a client, or a data folder, of the last release.
breaking:
	buf breaking --against api/baseline.binpb

# Run at a release, and commit the result.
baseline:
	buf build --exclude-source-info --output api/baseline.binpb

# BENCH holds ruche-bench's arguments, such as --quick or scale. Ruche is built as for a release.
bench:
	CGO_ENABLED=0 go build -trimpath -o bin/ ./cmd/ruche
	go build -C cmd/ruche-bench -o $(CURDIR)/bin/
	bin/ruche-bench --binary bin/ruche $(BENCH)

bench-console: node-modules
	go test ./cmd/ruche/e2e -tags system -count=1 -timeout 30m -run MeasureTheConsole -v -measure-console

dist: node-modules
	packaging/dist.sh
