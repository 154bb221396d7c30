exec go run ./tests/conformance/drivers/go
