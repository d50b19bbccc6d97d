package container

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// A node has so many pieces on their way to it, each of this size. That bounds what the keepers in between must hold.
const window, pieceSize = 4, 256 << 10

// Peers joins one node of a step to the others. Only the first calls the registry, and the rest ask it. Their messages go over
// the step's own links, so they are encrypted, and need no port and no shared disk.
type Peers struct {
	first, self uint32
	send        func(to uint32, message *hostpb.ImageMessage)
	// inboxes holds what has come from each node that may write to this one.
	inboxes map[uint32]chan *hostpb.ImageMessage
}

// NewPeers is given indexes into the world's nodes: that of the step's first, and of this one.
func NewPeers(first, self, count uint32, send func(to uint32, message *hostpb.ImageMessage)) *Peers {
	p := &Peers{first: first, self: self, send: send, inboxes: map[uint32]chan *hostpb.ImageMessage{}}
	for node := first; node < first+count; node++ {
		if (node == first) != (self == first) {
			p.inboxes[node] = make(chan *hostpb.ImageMessage, window+1)
		}
	}
	return p
}

// Deliver takes another node's message, and never blocks. A node that keeps to the window always finds room.
func (p *Peers) Deliver(message *hostpb.ImageMessage) {
	select {
	case p.inboxes[message.GetFrom()] <- message:
	default:
	}
}

func (p *Peers) receive(ctx context.Context, from uint32) (*hostpb.ImageMessage, error) {
	select {
	case message := <-p.inboxes[from]:
		return message, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// serve answers the other nodes, and returns a function that waits until they have all that they need.
func (p *Peers) serve(ctx context.Context, r *registry) (wait func()) {
	var serving sync.WaitGroup
	for node := range p.inboxes {
		serving.Go(func() {
			for {
				question, err := p.receive(ctx, node)
				if err != nil || question.GetDone() {
					return
				}
				reply, err := answer(r, question.GetRead())
				if err != nil {
					reply = &hostpb.ImageMessage{Kind: &hostpb.ImageMessage_Failure{Failure: err.Error()}}
				}
				p.send(node, reply)
			}
		})
	}
	return serving.Wait
}

// answer returns the piece, or if none is wanted the image's description.
func answer(r *registry, piece *hostpb.LayerPiece) (*hostpb.ImageMessage, error) {
	d, err := r.describe()
	if err != nil {
		return nil, err
	}
	if piece == nil {
		return &hostpb.ImageMessage{Kind: &hostpb.ImageMessage_Description{Description: d.raw}}, nil
	}
	if int(piece.Layer) >= len(d.manifest.Layers) {
		return nil, os.ErrNotExist
	}
	file, err := r.layers()[piece.Layer]()
	if err != nil {
		return nil, err
	}
	data := make([]byte, pieceSize)
	n, err := file.ReadAt(data, piece.Offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return &hostpb.ImageMessage{Kind: &hostpb.ImageMessage_Data{Data: &hostpb.LayerPiece{Data: data[:n]}}}, nil
}

// firstNode is the origin of a step's other nodes.
type firstNode struct {
	ctx       context.Context
	peers     *Peers
	described *described
}

func (f *firstNode) ask(message *hostpb.ImageMessage) { f.peers.send(f.peers.first, message) }

func (f *firstNode) reply() (*hostpb.ImageMessage, error) {
	message, err := f.peers.receive(f.ctx, f.peers.first)
	if failure := message.GetFailure(); failure != "" {
		return nil, errors.New(failure)
	}
	return message, err
}

func (f *firstNode) describe() (*described, error) {
	f.ask(&hostpb.ImageMessage{Kind: &hostpb.ImageMessage_Ask{Ask: true}})
	message, err := f.reply()
	if err == nil {
		f.described, err = parseDescription(message.GetDescription())
	}
	return f.described, err
}

func (f *firstNode) done() { f.ask(&hostpb.ImageMessage{Kind: &hostpb.ImageMessage_Done{Done: true}}) }

// open does not keep the layer in the cache. The two nodes may share one, and would then wait for each other's locks.
func (f *firstNode) open(layer int) (io.ReadCloser, error) {
	return &layerReader{from: f, layer: uint32(layer), size: f.described.manifest.Layers[layer].Size}, nil
}

// layerReader reads a layer from the first node. Replies come in the order of the questions.
type layerReader struct {
	from        *firstNode
	layer       uint32
	size, asked int64
	awaited     int
	unread      []byte
}

func (l *layerReader) Read(p []byte) (int, error) {
	for len(l.unread) == 0 {
		for ; l.awaited < window && l.asked < l.size; l.awaited++ {
			piece := &hostpb.LayerPiece{Layer: l.layer, Offset: l.asked}
			l.from.ask(&hostpb.ImageMessage{Kind: &hostpb.ImageMessage_Read{Read: piece}})
			l.asked += pieceSize
		}
		if l.awaited == 0 {
			return 0, io.EOF
		}
		l.awaited--
		message, err := l.from.reply()
		if err != nil {
			return 0, err
		}
		l.unread = message.GetData().GetData()
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

// Close takes the replies that are still to come, which would pass for those of the next layer.
func (l *layerReader) Close() error {
	for ; l.awaited > 0; l.awaited-- {
		_, _ = l.from.reply()
	}
	return nil
}
