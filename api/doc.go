// Package api is Ruche's wire contract: the messages generated from the .proto
// files in ruche/v1, and the reasons that an [Error] can give. It imports
// nothing else of Ruche. Programs usually reach it through package client.
package api

// Contract names the protocol that this package describes. Describe returns it.
const Contract = "ruche.v1"
