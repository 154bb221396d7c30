package api

// HasEnded reports whether work in this state has ended in any way, dead included. Do not compare states by their
// numbers: suspended work has not ended, and has the highest.
func (x DeliveryState) HasEnded() bool {
	return DeliveryState_DELIVERY_STATE_COMPLETED <= x && x <= DeliveryState_DELIVERY_STATE_EXPIRED
}
