package intake

import (
	"context"
	"net/http"
	"time"
)

// ReadJSON reads a body that is no message of ours, and reserves what decoding it into maps and lists takes.
// The memory is the caller's until release. An error is a *connect.Error.
func (in *Intake) ReadJSON(ctx context.Context, w http.ResponseWriter, r *http.Request) (data []byte, release func(), err error) {
	b, sender := newBody(w, r), in.options.Sender(ctx)
	b.framed = false
	data, releaseData, err := b.next(func(bytes int) (func(), error) {
		return reserve(ctx, in.reading.of(bytes), sender, bytes, 0)
	})
	b.discardRest()
	b.setDeadline(time.Time{})
	if err != nil {
		return nil, nil, onWire(err)
	}
	defer releaseData()

	// The text is held once as it came, once by the decoder, and once decoded.
	s, depth := scan{bytes: 3 * len(data), maxBytes: maxDecoded}, 0
	for token := range Tokens(data) {
		s.bytes += entryBytes
		switch token.Kind {
		case Object, List:
			depth++
		case End:
			depth--
		}
		if err := s.check(depth); err != nil {
			return nil, nil, onWire(err)
		}
	}
	if release, err = reserve(ctx, in.decoded.of(s.bytes), sender, s.bytes, decodePatience); err != nil {
		return nil, nil, onWire(err)
	}
	return data, release, nil
}
