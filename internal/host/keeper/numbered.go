package keeper

// A link repairs its own breaks, but what a keeper in the middle of a step's tree was passing on dies with it. So messages that
// go through one are numbered from end to end, and kept by their sender until they are acknowledged.

// acknowledgeBytes is about how much a sender may have to keep of what has arrived.
const acknowledgeBytes = 32 << 10

type sized interface{ SizeVT() int }

func weight(message sized) int { return message.SizeVT() + itemOverhead }

// outgoing is the sender's end. Its zero value has sent nothing.
type outgoing[M sized] struct {
	// kept are the messages after number acknowledged, and bytes is their weight.
	kept         []M
	acknowledged uint64
	bytes        int
}

// next is the number that the next message must have.
func (o *outgoing[M]) next() uint64 { return o.acknowledged + uint64(len(o.kept)) + 1 }

// keep takes a message, which must not change afterwards.
func (o *outgoing[M]) keep(message M) {
	o.kept = append(o.kept, message)
	o.bytes += weight(message)
}

func (o *outgoing[M]) acknowledge(number uint64) {
	for ; o.acknowledged < number && len(o.kept) > 0; o.acknowledged++ {
		o.bytes -= weight(o.kept[0])
		clear(o.kept[:1])
		o.kept = o.kept[1:]
	}
}

// incoming is the receiver's end.
type incoming struct {
	received       uint64
	unacknowledged int
}

// accept reports whether a message is the next, and calls acknowledge when that is due. One that is early follows some that were
// lost, and will come again behind them. A message with no number is always the next.
func (in *incoming) accept(number uint64, message sized, acknowledge func(number uint64)) bool {
	if number != in.received+1 {
		return number == 0
	}
	in.received = number
	if in.unacknowledged += weight(message); in.unacknowledged >= acknowledgeBytes {
		in.unacknowledged = 0
		acknowledge(number)
	}
	return true
}
