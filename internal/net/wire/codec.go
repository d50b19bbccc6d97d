package wire

import (
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

// Codec encodes binary messages, also for connect.
type Codec struct {
	// FromDaemon means that the sender is one of our daemons, whose messages are well formed. They are decoded by the generated
	// code alone, which spares a command the millisecond that package proto takes to build its tables.
	FromDaemon bool
}

// Decode replaces a message with the one in data, which it does not keep.
func (c Codec) Decode(data []byte, message api.Message) error {
	if !c.FromDaemon {
		// A field of the wrong type would be kept as unknown, and then fail every command that was sent it.
		return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, message)
	}
	message.Reset()
	return message.UnmarshalVT(data)
}

// Name is that of the codec that it replaces.
func (Codec) Name() string { return "proto" }

// Marshal implements connect.Codec.
func (c Codec) Marshal(message any) ([]byte, error) { return c.MarshalAppend(nil, message) }

// MarshalAppend lets connect reuse its buffers.
func (Codec) MarshalAppend(buffer []byte, message any) ([]byte, error) {
	return api.Append(buffer, message.(api.Message))
}

// Unmarshal implements connect.Codec.
func (c Codec) Unmarshal(data []byte, message any) error {
	return c.Decode(data, message.(api.Message))
}
