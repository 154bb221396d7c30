// Package api holds generated encoders for the two public messages that the state machine encodes most often.
// Each type here is a wrapper: convert a pointer to the public message of the same name, and call its methods.
// They give the same bytes as proto.Marshal, without reflection or allocation.
package api
