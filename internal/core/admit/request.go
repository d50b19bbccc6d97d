package admit

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Actor is who asks for a change, and with what rights. The zero Actor is the cluster acting by itself.
type Actor struct {
	Owner *api.Owner
	Role  storepb.Role
	// Key is the request's idempotency key.
	Key string
	// Host is set for root on a compute host. Though a guest, it looks after that host's nodes and the jobs that hold them.
	Host string
	// Vetted says that the request has been through the site's submit plugins, after its rights were checked.
	Vetted bool
	// Audit, if set, makes the audit trail's record of what the actor asks.
	Audit Auditor
}

func (a Actor) operator() bool { return a.Role >= storepb.Role_ROLE_OPERATOR }

// Sees reports whether the actor may see what is private to a job's owner, and change the job.
func (a Actor) Sees(j *api.Job) bool {
	return a.operator() || a.Owner.GetUid() == j.Owner.Uid || a.hosts(j)
}

func (a Actor) hosts(j *api.Job) bool {
	return a.Host != "" && job.Allocated(j) &&
		slices.ContainsFunc(j.Allocation.GetShares(), func(share *api.Share) bool { return share.Host == a.Host })
}

// Caller is the actor as package jobspec needs them. A host may set only comments, but the administrator's too.
func (a Actor) Caller() jobspec.Caller {
	return jobspec.Caller{Owner: a.Owner, Operator: a.operator() || a.Host != "", Vetted: a.Vetted}
}

// A Call is an actor's asking for one thing. It can be told from other calls, and known again if it is repeated.
type Call struct {
	Actor
	// Vet is set for a change to jobs, where the site has submit plugins.
	Vet Vet
	key state.ReceiptKey
	// digest is of what is asked, and nil if the call has no key.
	digest []byte
}

// NewCall ties the actor's idempotency key, if there is one, to a procedure and its request.
func NewCall(by Actor, procedure string, request proto.Message) Call {
	if by.Key == "" {
		return Call{Actor: by}
	}
	key := sha256.Sum256(append(binary.BigEndian.AppendUint32(nil, by.Owner.GetUid()), by.Key...))
	digest := digestOf(procedure, request)
	const size = len(state.ReceiptKey{})
	return Call{Actor: by, key: state.ReceiptKey(key[:size]), digest: digest[:size]}
}

func digestOf(procedure string, request proto.Message) (digest [sha256.Size]byte) {
	// Encoding cannot fail, as the request has just been decoded.
	submission, ok := request.(*api.SubmitRequest)
	if !ok || len(submission.Jobs) < 2 {
		encoded, _ := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte(procedure), request)
		return sha256.Sum256(encoded)
	}
	// A submission may be megabytes, so its jobs are encoded one at a time. They hold no map, whose order would vary.
	rest := submission.ProtoReflect().New()
	submission.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field.Name() != "jobs" {
			rest.Set(field, value)
		}
		return true
	})
	hash, head := sha256.New(), digestOf(procedure, rest.Interface())
	hash.Write(head[:])
	var buffer []byte
	for _, spec := range submission.Jobs {
		buffer, _ = api.Append(buffer[:0], spec)
		buffer = binary.BigEndian.AppendUint64(buffer, uint64(len(buffer)))
		hash.Write(buffer)
	}
	return [sha256.Size]byte(hash.Sum(nil))
}

// Answer returns what the call was answered if it was made before, or else nil. It refuses a key that another request used.
func (c Call) Answer(s *state.State) (*storepb.Result, error) {
	if c.digest == nil {
		return nil, nil
	}
	receipt := s.Receipt(c.key)
	if len(receipt.GetRequest()) > 0 && !bytes.Equal(receipt.Request, c.digest) {
		return nil, fault.Hintf(fault.BadRequest,
			"the idempotency key was used for a different request in the last %d minutes; give each request a key of its own",
			state.ReceiptLife/60)
	}
	return receipt.GetResult(), nil
}

// phase orders the requests of a batch. What users ask is decided on the very state that it will be applied to.
// Hosts' news and plans come after that, as the state itself passes over any part of them that has gone stale.
type phase int

const (
	// phaseAlone is for a request that gets an entry to itself.
	phaseAlone phase = iota
	phaseUsers
	phaseHosts
	phasePlan
	phases
)

// A Request is something to decide. Once the Queue has finished it, it has a Result or an Err.
type Request struct {
	// Result may be told to the caller once the entry that finished the request has been applied.
	Result *storepb.Result
	Err    error

	call  Call
	phase phase
	// decide takes one turn. If the request is not done, it is called again in a later batch.
	decide func(*turn) (done bool, err error)
	// begun says that decide has been called, and logged that some turn has put a decision in the log.
	begun, logged bool
	// stage is the id of the request's own stage, if it is a large submission.
	stage uint64
	// place is how many requests of the same user were ahead of it when the batch began.
	place int
	// others has the owners, other than the actor, of the jobs that it has changed. audited says that the trail has its record.
	others  Owners
	audited bool
	// recordOnly says that there is nothing to log but that.
	recordOnly bool
}

func newRequest(call Call, p phase, decide func(*turn) (bool, error)) *Request {
	return &Request{Result: &storepb.Result{}, call: call, phase: p, decide: decide}
}

// inOneTurn makes a request that is never too large for one.
func inOneTurn(call Call, p phase, decide func(*turn) error) *Request {
	return newRequest(call, p, func(t *turn) (bool, error) { return true, decide(t) })
}

// Log makes a request for an action that needs no deciding.
func Log(action *storepb.Action) *Request {
	return inOneTurn(Call{}, phaseHosts, func(t *turn) error {
		t.add(action)
		return nil
	})
}
