package api

import (
	"slices"

	"google.golang.org/protobuf/proto"
)

// Message is any message of the schema. Its generated methods read and write what package proto does,
// but need no tables, and building those would take a quarter of a short command's time.
type Message interface {
	proto.Message
	Reset()
	SizeVT() int
	MarshalVT() ([]byte, error)
	// MarshalToSizedBufferVT fills a buffer of SizeVT bytes.
	MarshalToSizedBufferVT([]byte) (int, error)
	// UnmarshalVT merges into the message. It keeps malformed fields that it does not know,
	// which package proto would refuse later, so it is only for what a daemon has sent.
	UnmarshalVT([]byte) error
}

// Append adds a message's encoding to a buffer.
func Append(buffer []byte, message Message) ([]byte, error) {
	have, size := len(buffer), message.SizeVT()
	buffer = slices.Grow(buffer, size)[:have+size]
	_, err := message.MarshalToSizedBufferVT(buffer[have:])
	return buffer, err
}
