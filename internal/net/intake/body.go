package intake

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// In gRPC, and in connect's streams, each message is a frame: a byte of flags, a length of four bytes, and the message.
const (
	frameHead      = 5
	compressedFlag = 1
)

var errCutShort = errors.New("the request was cut short")

// body is a request's real body.
type body struct {
	io.ReadCloser
	response *http.ResponseController
	// timed is set while there is a deadline for reading.
	timed bool
	// length is -1 if the caller did not say.
	length int64
	// gzip applies where the body is not framed. Connect has refused any other compression before a message is read.
	framed, json, gzip bool
}

func newBody(w http.ResponseWriter, r *http.Request) *body {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")) // connect refuses a bad one
	return &body{
		ReadCloser: r.Body, response: http.NewResponseController(w), length: r.ContentLength,
		framed: strings.HasPrefix(mediaType, "application/grpc") || strings.HasPrefix(mediaType, "application/connect+"),
		json:   strings.HasSuffix(mediaType, "json"),
		gzip:   r.Header.Get("Content-Encoding") == "gzip",
	}
}

// standIn returns a body with one empty message.
func (b *body) standIn() io.ReadCloser {
	var empty []byte
	if b.framed {
		empty = make([]byte, frameHead)
	}
	return struct {
		io.Reader
		io.Closer
	}{bytes.NewReader(empty), b}
}

// next reads a message, after it has reserved the room. It returns io.EOF if there is no further frame.
func (b *body) next(reserve func(bytes int) (func(), error)) (data []byte, release func(), err error) {
	var from io.Reader = b
	length, compressed := b.length, b.gzip
	if b.framed {
		var head [frameHead]byte
		if _, err := io.ReadFull(b, head[:]); errors.Is(err, io.EOF) {
			return nil, nil, err
		} else if err != nil {
			return nil, nil, cutShort(err)
		}
		length, compressed = int64(binary.BigEndian.Uint32(head[1:])), head[0]&compressedFlag != 0
		from = io.LimitReader(b, length)
	}
	if length > MaxBytes {
		return nil, nil, tooLarge()
	}
	if length < 0 || length > freeBytes || compressed {
		b.setDeadline(time.Now().Add(readPatience))
	}
	if compressed && length != 0 {
		if from, err = gzip.NewReader(from); err != nil {
			return nil, nil, err
		}
		length = -1
	}
	if length < 0 {
		return readUnsized(from, reserve)
	}
	if release, err = reserve(int(length)); err != nil {
		return nil, nil, err
	}
	data = make([]byte, length)
	if _, err := io.ReadFull(from, data); err != nil {
		release()
		return nil, nil, cutShort(err)
	}
	return data, release, nil
}

// readUnsized reads a message whose length is not known, and reserves for it as it outgrows each class of size.
func readUnsized(from io.Reader, reserve func(bytes int) (func(), error)) (data []byte, release func(), err error) {
	release = func() {}
	for _, limit := range []int{freeBytes, ordinaryBytes, MaxBytes} {
		release()
		if release, err = reserve(limit); err != nil {
			return nil, nil, err
		}
		data = slices.Grow(data, limit+1-len(data))
		for len(data) <= limit {
			n, err := from.Read(data[len(data) : limit+1])
			data = data[:len(data)+n]
			if errors.Is(err, io.EOF) && len(data) <= limit {
				return data, release, nil
			} else if err != nil && !errors.Is(err, io.EOF) {
				release()
				return nil, nil, cutShort(err)
			}
		}
	}
	release()
	return nil, nil, tooLarge()
}

// setDeadline bounds reading, or with the zero time lifts the bound.
func (b *body) setDeadline(at time.Time) {
	if b.timed || !at.IsZero() {
		_ = b.response.SetReadDeadline(at) // a connection that takes none is one within this process
	}
	b.timed = !at.IsZero()
}

// discardRest reads a body to its end. Until then a caller that is still writing would not hear a refusal,
// and net/http would not notice a caller that hangs up.
func (b *body) discardRest() {
	_, _ = io.CopyN(io.Discard, b, 16*MaxBytes) // if it fails, the caller has gone
}

func tooLarge() error { return fault.Hintf(fault.TooLarge, "a request may have %d MiB", MaxBytes>>20) }

// cutShort leaves a damaged or oversized body as the caller's mistake. After any other error the caller tries again.
func cutShort(err error) error {
	if limit, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fault.Hintf(fault.TooLarge, "this request may have %d bytes", limit.Limit)
	}
	if _, corrupt := errors.AsType[flate.CorruptInputError](err); corrupt || errors.Is(err, gzip.ErrChecksum) {
		return err
	}
	return fmt.Errorf("%w: %s", errCutShort, err.Error())
}
