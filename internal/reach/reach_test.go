package reach

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// address answers, or fails, after a delay.
type address struct {
	delay time.Duration
	err   error
}

func TestFirst(t *testing.T) {
	down := errors.New("down")
	silent, refusing, up := address{3 * time.Second, down}, address{0, down}, address{}
	for name, test := range map[string]struct {
		addresses []address
		takes     time.Duration
		failures  int
	}{
		"a refusal costs no time":                 {addresses: []address{refusing, refusing, up}},
		"silence costs one head start":            {addresses: []address{silent, silent, silent, up}, takes: headStart},
		"a prompt first address is the only one":  {addresses: []address{{delay: headStart / 2}, up}, takes: headStart / 2},
		"silent addresses are waited for at once": {[]address{silent, silent, silent}, headStart + silent.delay, 3},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			_, failures := First(t.Context(), test.addresses, func(a address) (address, error) {
				time.Sleep(a.delay)
				return a, a.err
			})
			if took := time.Since(start); took != test.takes || len(failures) != test.failures || slices.Contains(failures, nil) {
				t.Errorf("%s: got %v after %v", name, failures, took)
			}
			// The tries that lost must end too.
			time.Sleep(time.Minute)
		})
	}
}

func TestRetry(t *testing.T) {
	const timeout = 30 * time.Second
	down := refuse.With(api.ReasonNoCoordinator, "down")
	for name, test := range map[string]struct {
		err     error
		once    bool
		takes   time.Duration
		notices int
	}{
		"no node is up":            {err: down, takes: timeout, notices: 1},
		"the caller wants one try": {err: down, once: true},
		"a refusal":                {err: refuse.With(api.ReasonClusterChanged, "changed")},
		"an untrusted certificate": {err: WithCauses(down, []error{&tls.CertificateVerificationError{}})},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, notices := time.Now(), 0
			ctx := WithNotice(t.Context(), func(error) { notices++ })
			if test.once {
				ctx = Once(ctx)
			}
			err := Retry(ctx, timeout, func() error { return test.err })
			if took := time.Since(start); api.ReasonOf(err) != api.ReasonOf(test.err) || took != test.takes || notices != test.notices {
				t.Errorf("%s: got %v after %v and %d notices", name, err, took, notices)
			}
		})
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := Retry(ctx, timeout, func() error { return down }); !errors.Is(err, down) || !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a caller that gave up got %v", err)
		}
	})
}
