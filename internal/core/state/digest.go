package state

import (
	"crypto/sha256"
	"encoding/binary"
	"hash"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Digest sums up the snapshot. It is the same on every controller, and in every release, that has applied the same log.
//
// A hash of the snapshot's bytes would not be: which jobs share memory depends on when a controller last started.
// So each job is hashed by what it means. Left out are decayed usage and run-time habits, whose floating point may
// differ between processors and which only the leader acts on; causes, which are wording; and the agenda.
func (v *Snapshot) Digest() []byte {
	d := digester{hash: sha256.New(), bases: map[*environment]sum{}, scripts: map[*string]sum{}}
	head := v.finishHead()
	head.Version, head.Scheduler, head.Unreviewed = 0, nil, nil
	head.Accounts.Usage, head.Accounts.Time = nil, 0
	d.add(head)
	v.jobs.Scan(func(_ uint32, r record) bool {
		d.addJob(r)
		return true
	})
	for _, part := range v.stages {
		d.add(part)
	}
	for _, kept := range v.receipts {
		d.add(kept.decode())
	}
	return d.hash.Sum(nil)
}

type digester struct {
	hash    hash.Hash
	buffer  []byte
	scripts map[*string]sum
	bases   map[*environment]sum
}

// sum is a hash of a set of texts. They can be added and taken away in any order, so an environment
// has the same whatever base it is stored as a difference from.
type sum uint64

func sumOf(text string) sum {
	hashed := sha256.Sum256([]byte(text))
	return sum(binary.BigEndian.Uint64(hashed[:]))
}

func (d *digester) add(m proto.Message) {
	d.buffer, _ = proto.MarshalOptions{Deterministic: true}.MarshalAppend(d.buffer[:0], m) // records have nothing that can fail
	d.buffer = binary.BigEndian.AppendUint64(d.buffer, uint64(len(d.buffer)))
	d.hash.Write(d.buffer)
}

func (d *digester) addJob(r record) {
	j := r.job
	stored := storedJob(j)
	stored.Cause, stored.RunState, stored.NotificationDue = "", r.run, r.notificationDue
	for _, m := range [...]proto.Message{stored, j.Owner, j.Resources, j.Queueing, j.Program} {
		d.add(m)
	}
	p := r.payload
	if p == nil {
		return
	}
	own := p.variation()
	if d.scripts[p.script] == 0 {
		d.scripts[p.script] = sumOf(*p.script)
	}
	d.add(&storepb.Variation{Arguments: own.Arguments, SubmitLine: own.SubmitLine})
	d.add(&storepb.Environment{Limits: p.base.limits})
	d.buffer = binary.BigEndian.AppendUint64(d.buffer[:0], uint64(d.scripts[p.script]))
	d.buffer = binary.BigEndian.AppendUint64(d.buffer, uint64(d.variables(p.base, own)))
	d.hash.Write(d.buffer)
}

func (d *digester) variables(base *environment, own *storepb.Variation) sum {
	total, known := d.bases[base]
	if !known {
		for _, variable := range base.variables {
			total += sumOf(variable)
		}
		d.bases[base] = total
	}
	for i := range bitset.Set(own.DroppedVariables).All() {
		total -= sumOf(base.variables[i])
	}
	for _, variable := range own.AddedVariables {
		total += sumOf(variable)
	}
	return total
}
