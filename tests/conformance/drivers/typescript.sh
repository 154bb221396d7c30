# The driver is api/typescript/conformance/driver.ts. Node runs it and the client from their sources.
if ! node -e 'process.exit(process.features.typescript ? 0 : 1)' || [ ! -d api/typescript/node_modules ]; then
	echo "the TypeScript driver needs Node 22.18 or later, and: make node-modules" >&2
	exit 77
fi
exec node --conditions=ruche-source api/typescript/conformance/driver.ts
