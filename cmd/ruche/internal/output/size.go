package output

import "fmt"

// Size returns a number of bytes as people say it, as in 12 bytes or 1.5 MiB.
func Size(bytes uint64) string {
	if bytes < 1024 {
		return Plural(int(bytes), "byte", "bytes")
	}
	size, units := float64(bytes)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}
