package demo

import (
	"fmt"
	"strconv"
)

// The job is to count the primes up to a million, so anyone can look the answer up.
const (
	taskCount      = 100
	numbersPerTask = 10_000
	effectsPrefix  = "primes/"
)

// task is one part of the job, numbered from 1.
type task int

func (t task) subject() string {
	return fmt.Sprintf("task %d", t)
}

func (t task) bounds() (first, last int) {
	return int(t-1)*numbersPerTask + 1, int(t) * numbersPerTask
}

func (t task) body() string {
	first, last := t.bounds()
	return fmt.Sprintf("Count the primes from %d to %d.", first, last)
}

func parseTask(subject string) (t task, err error) {
	if _, err := fmt.Sscanf(subject, "task %d", &t); err != nil || t < 1 || t > taskCount {
		return 0, fmt.Errorf("%q is not one of the demo's tasks", subject)
	}
	return t, nil
}

// solve is the workers' method. The check has another.
func (t task) solve() string {
	count := 0
	first, last := t.bounds()
	for n := first; n <= last; n++ {
		if isPrime(n) {
			count++
		}
	}
	return strconv.Itoa(count)
}

func isPrime(n int) bool {
	for divisor := 2; divisor*divisor <= n; divisor++ {
		if n%divisor == 0 {
			return false
		}
	}
	return n > 1
}

// effectKey is where one attempt records its result. Each fence has its own
// key, so a second effect would stand beside the first instead of replacing it.
func (t task) effectKey(fence uint64) string {
	return fmt.Sprintf("%s%d/%d", effectsPrefix, t, fence)
}

func parseEffectKey(key string) (t task) {
	// Another key gives 0, which is no task.
	_, _ = fmt.Sscanf(key, effectsPrefix+"%d/", &t)
	return t
}
