package history

import (
	"bytes"
	"crypto/sha256"
	"fmt"

	"github.com/ncruces/go-sqlite3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// The tasks of an array, the runs of a job and the steps of a loop repeat their large fields: a command line, a comment, a
// list of nodes. Stored in each row, one submission could fill the disk. So a large field is cut into parts, which are stored
// once under their hash, with a count of the rows that use them. Fields are chosen by size, not by name, so a new one is covered.

const (
	// largeBytes is the size from which a field is shared. Below it, a part would cost more than it saves.
	largeBytes = 512
	// firstRowField is the lowest field number of a storepb.HistoryRow.
	firstRowField = 1000
	// decodedBytes bounds the shared fields that a query keeps decoded.
	decodedBytes = 16 << 20
)

type hash = [sha256.Size]byte

// shareable lists the fields of a message that are a single string or message.
func shareable(m api.Message) (fields []protoreflect.FieldDescriptor) {
	all := m.ProtoReflect().Descriptor().Fields()
	for i := range all.Len() {
		field := all.Get(i)
		if !field.IsList() && !field.IsMap() && (field.Kind() == protoreflect.StringKind || field.Message() != nil) {
			fields = append(fields, field)
		}
	}
	return fields
}

// rowWriter encodes the rows of one transaction.
type rowWriter struct {
	db                    *database
	jobFields, stepFields []protoreflect.FieldDescriptor
	// known holds the parts of the large messages seen so far. Records are immutable and share their messages, so an array's
	// command line is encoded and hashed once, not for each task.
	known map[api.Message][][]byte
	// uses counts, for each part seen so far, the new rows that use it.
	uses   map[hash]int64
	record []byte
	// encoded counts the bytes of rows and of parts, repeated or not.
	encoded int64
}

func newRowWriter(db *database) *rowWriter {
	return &rowWriter{
		db: db, jobFields: shareable(&api.Job{}), stepFields: shareable(&api.Step{}),
		known: map[api.Message][][]byte{}, uses: map[hash]int64{},
	}
}

// encode leaves a row's record in w.record, with its large fields stored as parts. If it is inserted, call use.
func (w *rowWriter) encode(row *storepb.HistoryRow) (err error) {
	switch {
	case row.Job == nil:
		row.Step, row.Shared, err = share(w, row.Step, w.stepFields)
	// Most jobs are small as a whole. An array's tasks are not measured, as that would go through their large fields each time.
	case row.Job.Array != nil || row.Job.SizeVT() >= largeBytes:
		row.Job, row.Shared, err = share(w, row.Job, w.jobFields)
	}
	if err != nil {
		return err
	}
	w.record, err = api.Append(w.record[:0], row)
	w.encoded += int64(len(w.record))
	return err
}

// share returns a message without its large fields, and where those are. The message itself is not changed.
func share[M api.Message](w *rowWriter, m M, fields []protoreflect.FieldDescriptor) (M, []*storepb.SharedField, error) {
	var shared []*storepb.SharedField
	whole := m.ProtoReflect()
	for _, field := range fields {
		if !whole.Has(field) {
			continue
		}
		parts, err := w.storeIfLarge(field, whole.Get(field))
		if err != nil {
			return m, nil, err
		}
		if parts != nil {
			shared = append(shared, &storepb.SharedField{Number: uint32(field.Number()), Parts: parts})
		}
	}
	if shared == nil {
		return m, nil, nil
	}
	rest := whole.New()
	rest.SetUnknown(whole.GetUnknown())
	whole.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		rest.Set(field, value)
		return true
	})
	for _, field := range shared {
		rest.Clear(rest.Descriptor().Fields().ByNumber(protowire.Number(field.Number)))
	}
	return rest.Interface().(M), shared, nil
}

func (w *rowWriter) storeIfLarge(field protoreflect.FieldDescriptor, value protoreflect.Value) (parts [][]byte, err error) {
	if field.Message() == nil {
		if len(value.String()) < largeBytes {
			return nil, nil
		}
		return w.store([]byte(value.String()))
	}
	message := value.Message().Interface().(api.Message)
	if parts, ok := w.known[message]; ok || message.SizeVT() < largeBytes {
		return parts, nil
	}
	encoded, err := message.MarshalVT()
	if err != nil {
		return nil, err
	}
	parts, err = w.store(split(encoded)...)
	w.known[message] = parts
	return parts, err
}

// split cuts an encoded message into its large fields and the rest, so that two messages which differ only in something
// small, such as the begin time of a requeued job, still share what is large. A repeated field counts as one.
func split(encoded []byte) (pieces [][]byte) {
	var small []byte
	for len(encoded) > 0 {
		number, _, end := protowire.ConsumeField(encoded)
		for end < len(encoded) {
			next, _, size := protowire.ConsumeField(encoded[end:])
			if next != number {
				break
			}
			end += size
		}
		if end >= largeBytes {
			pieces = append(pieces, encoded[:end])
		} else {
			small = append(small, encoded[:end]...)
		}
		encoded = encoded[end:]
	}
	if small != nil {
		pieces = append(pieces, small)
	}
	return pieces
}

// store adds the pieces that history lacks, and returns the hashes of all.
func (w *rowWriter) store(pieces ...[]byte) (hashes [][]byte, err error) {
	for _, piece := range pieces {
		sum := sha256.Sum256(piece)
		hashes = append(hashes, sum[:])
		w.encoded += int64(len(piece))
		if _, seen := w.uses[sum]; seen {
			continue
		}
		w.uses[sum] = 0
		if err := w.db.run("INSERT OR IGNORE INTO parts VALUES (?, 0, ?)", blob(sum[:]), blob(piece)); err != nil {
			return nil, err
		}
	}
	return hashes, nil
}

// countUses adds change to the count of each part of a row.
func countUses(uses map[hash]int64, row *storepb.HistoryRow, change int64) {
	for _, field := range row.Shared {
		for _, part := range field.Parts {
			uses[hash(part)] += change
		}
	}
}

func (w *rowWriter) use(row *storepb.HistoryRow) { countUses(w.uses, row, 1) }

// addUses changes the counts of parts, and deletes those that no row uses.
func (db *database) addUses(uses map[hash]int64) error {
	for part, change := range uses {
		if err := db.run("UPDATE parts SET uses = uses + ? WHERE hash = ?", number(change), blob(part[:])); err != nil {
			return err
		}
		if change > 0 {
			continue
		}
		if err := db.run("DELETE FROM parts WHERE hash = ? AND uses = 0", blob(part[:])); err != nil {
			return err
		}
	}
	return nil
}

// bare reports whether a record is a Job or Step by itself, as release 0.1.0 wrote them.
func bare(record []byte) bool {
	number, _, _ := protowire.ConsumeTag(record)
	return number < firstRowField
}

// rowReader decodes the rows of one query. Rows that share a field on disk share it in memory.
// Use it within the statement that yields the record, so that a purge cannot come between a row and its parts.
type rowReader struct {
	db *database
	// decoded is keyed by a field's name and parts, and held counts its bytes.
	decoded map[string]protoreflect.Value
	held    int
	// read counts the bytes of records and parts that were fetched.
	read int
}

func (r *rowReader) job(record []byte) (*api.Job, error) {
	r.read += len(record)
	if bare(record) {
		j := &api.Job{}
		return j, j.UnmarshalVT(record)
	}
	row := &storepb.HistoryRow{}
	if err := row.UnmarshalVT(record); err != nil {
		return nil, err
	}
	return row.Job, r.fill(row.Job, row.Shared)
}

func (r *rowReader) step(record []byte) (*api.Step, error) {
	r.read += len(record)
	if bare(record) {
		step := &api.Step{}
		return step, step.UnmarshalVT(record)
	}
	row := &storepb.HistoryRow{}
	if err := row.UnmarshalVT(record); err != nil {
		return nil, err
	}
	return row.Step, r.fill(row.Step, row.Shared)
}

func (r *rowReader) fill(m api.Message, shared []*storepb.SharedField) error {
	for _, s := range shared {
		target := m.ProtoReflect()
		field := target.Descriptor().Fields().ByNumber(protowire.Number(s.Number))
		if field == nil {
			continue // a later release wrote it, or the field has been dropped
		}
		key := string(field.FullName()) + string(bytes.Join(s.Parts, nil))
		if _, ok := r.decoded[key]; !ok {
			if err := r.decode(key, target, field, s.Parts); err != nil {
				return err
			}
		}
		target.Set(field, r.decoded[key])
	}
	return nil
}

// decode puts a field's value in r.decoded.
func (r *rowReader) decode(key string, target protoreflect.Message, field protoreflect.FieldDescriptor, parts [][]byte) error {
	var data []byte
	for _, part := range parts {
		before := len(data)
		err := r.db.each("SELECT data FROM parts WHERE hash = ?", func(s *sqlite3.Stmt) error {
			data = append(data, s.ColumnRawBlob(0)...)
			return nil
		}, blob(part))
		if err != nil {
			return err
		}
		if len(data) == before {
			return fmt.Errorf("a part of a row's %s is missing", field.Name())
		}
	}
	if r.decoded == nil || r.held > decodedBytes {
		r.decoded, r.held = map[string]protoreflect.Value{}, 0
	}
	r.held += len(data)
	r.read += len(data)
	if field.Message() == nil {
		r.decoded[key] = protoreflect.ValueOfString(string(data))
		return nil
	}
	r.decoded[key] = target.NewField(field)
	return r.decoded[key].Message().Interface().(api.Message).UnmarshalVT(data)
}
