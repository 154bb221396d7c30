// Package schemas holds the JSON Schemas of Ruche's portable records.
package schemas

import _ "embed"

//go:embed workload.v1.json
var workload string

// Workload returns the schema of ruche.workload.v1.
func Workload() string {
	return workload
}
