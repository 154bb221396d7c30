package table

import "math"

// The costs, in units of about 10 ns on a small server.
const (
	// StepCost is for one item of an index or a list.
	StepCost  = 2
	ReadCost  = 40
	WriteCost = 200
	// PartCost is added to a write for each part of the record that has index entries of its own.
	PartCost = 100
	// BytesPerUnit is how many bytes can be copied or compared for one unit.
	BytesPerUnit = 8
	// NoLimit is a budget that nothing reaches. Adding two such budgets does not overflow.
	NoLimit = math.MaxInt / 2
)

// Meter counts work. It never measures time, so it gives the same count on every replica.
type Meter struct {
	Used int
	// SoftLimit is where work that can be continued later should stop. The meter does not enforce it.
	SoftLimit int
	// hardLimit is where Charge aborts.
	hardLimit int
}

// NewMeter returns a meter at zero, with no hard limit.
func NewMeter(softLimit int) Meter {
	return Meter{SoftLimit: softLimit, hardLimit: NoLimit}
}

// overBudget is the panic that unwinds the stack from Charge to WithBudget.
type overBudget struct{}

// Charge adds a cost. Inside [Meter.WithBudget] it may not return, so call it before the change that it pays for.
func (m *Meter) Charge(cost int) {
	m.Used += cost
	if m.Used > m.hardLimit {
		panic(overBudget{})
	}
}

// UnderSoftLimit reports whether work that can be continued later may take another step.
func (m *Meter) UnderSoftLimit() bool {
	return m.Used < m.SoftLimit
}

// WithBudget runs work, and aborts it as soon as it costs more than budget. The caller must then roll back.
func (m *Meter) WithBudget(budget int, work func()) (aborted bool) {
	m.hardLimit = m.Used + budget
	defer func() {
		m.hardLimit = NoLimit
		cause := recover()
		_, aborted = cause.(overBudget)
		if cause != nil && !aborted {
			panic(cause)
		}
	}()
	work()
	return false
}

// Exempt runs work that is counted, but is never aborted and uses none of the budget.
// The work must bound itself, by taking small steps and stopping at the soft limit.
func (m *Meter) Exempt(work func()) {
	remaining := m.hardLimit - m.Used
	m.hardLimit = NoLimit
	work()
	m.hardLimit = min(m.Used+remaining, NoLimit)
}
