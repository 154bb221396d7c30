package testcluster

import (
	"flag"
	"runtime"
	"strconv"
	"testing"
)

// Main is the TestMain of a package whose tests run clusters. Those mostly wait, so it runs
// at least 8 at once, where Go would run one for each processor. The flags -parallel and -fuzz turn that off.
func Main(m *testing.M) {
	flag.Parse()
	chosen := false
	flag.Visit(func(f *flag.Flag) { chosen = chosen || f.Name == "test.parallel" || f.Name == "test.fuzz" })
	if !chosen {
		if err := flag.Set("test.parallel", strconv.Itoa(max(8, runtime.GOMAXPROCS(0)))); err != nil {
			panic(err)
		}
	}
	m.Run()
}
