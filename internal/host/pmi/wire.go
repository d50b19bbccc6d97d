package pmi

import (
	"encoding/binary"
	"strings"
)

// PMIx's "v3" encoding is big-endian. Each top-level item starts with its count of
// elements, which one() reads or writes; nested fields have none.

// The ids of PMIx's types.
const (
	typeUndefined  = 0
	typeBool       = 1
	typeByte       = 2
	typeString     = 3
	typeSize       = 4
	typePid        = 5
	typeInt        = 6
	typeInt8       = 7
	typeInt16      = 8
	typeInt32      = 9
	typeInt64      = 10
	typeUint       = 11
	typeUint8      = 12
	typeUint16     = 13
	typeUint32     = 14
	typeUint64     = 15
	typeStatus     = 20
	typeInfo       = 24
	typeByteObject = 27
	typeDataArray  = 39
	typeRank       = 40
)

// packer appends encoded fields.
type packer []byte

func (p packer) u16(n int) packer { return binary.BigEndian.AppendUint16(p, uint16(n)) }
func (p packer) u32(n int) packer { return binary.BigEndian.AppendUint32(p, uint32(n)) }
func (p packer) one() packer      { return p.u32(1) }
func (p packer) size(n int) packer {
	return binary.BigEndian.AppendUint64(p.u16(typeUint64), uint64(n))
}
func (p packer) text(s string) packer   { return append(append(p.u32(len(s)+1), s...), 0) }
func (p packer) object(b []byte) packer { return append(p.size(len(b)), b...) }

// datum is a key with a typed value.
type datum struct {
	key   string
	value packer
}

func numberDatum(key string, n int) datum { return datum{key, packer{}.u16(typeUint32).u32(n)} }
func shortDatum(key string, n int) datum  { return datum{key, packer{}.u16(typeUint16).u16(n)} }
func rankDatum(key string, n int) datum   { return datum{key, packer{}.u16(typeRank).u32(n)} }
func textDatum(key, s string) datum       { return datum{key, packer{}.u16(typeString).text(s)} }

// keyValues appends each datum as a top-level item.
func (p packer) keyValues(data ...datum) packer {
	for _, d := range data {
		p = append(p.one().text(d.key), d.value...)
	}
	return p
}

func arrayDatum(key string, data ...datum) datum {
	p := packer{}.u16(typeDataArray).u16(typeInfo).size(len(data))
	for _, d := range data {
		p = append(p.text(d.key).u32(0), d.value...)
	}
	return datum{key, p}
}

// unpacker reads encoded fields. After the first fault it is bad, and gives zero values.
type unpacker struct {
	rest []byte
	bad  bool
}

func (u *unpacker) fail() { u.rest, u.bad = nil, true }

func (u *unpacker) take(n uint64) []byte {
	if n > uint64(len(u.rest)) {
		u.fail()
		return nil
	}
	taken := u.rest[:n:n]
	u.rest = u.rest[n:]
	return taken
}

func (u *unpacker) unsigned(width uint64) (n uint64) {
	for _, b := range u.take(width) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (u *unpacker) one() *unpacker {
	if u.unsigned(4) != 1 {
		u.fail()
	}
	return u
}

func (u *unpacker) i32() int     { return int(int32(u.unsigned(4))) }
func (u *unpacker) size() uint64 { return u.integer(u.unsigned(2)) }
func (u *unpacker) text() string { return strings.TrimSuffix(string(u.take(u.unsigned(4))), "\x00") }

// cString reads a string that ends with NUL, as in the greeting.
func (u *unpacker) cString() string {
	s, _, _ := strings.Cut(string(u.rest), "\x00")
	u.take(uint64(len(s)) + 1)
	return s
}

func (u *unpacker) integer(kind uint64) uint64 {
	switch kind {
	case typeBool, typeByte, typeInt8, typeUint8:
		return u.unsigned(1)
	case typeInt16, typeUint16:
		return u.unsigned(2)
	case typeInt32, typeUint32, typeStatus, typeRank:
		return u.unsigned(4)
	case typeInt64, typeUint64:
		return u.unsigned(8)
	}
	u.fail()
	return 0
}

// each reads a list: its size and then, if it has any, the elements as one item.
func (u *unpacker) each(element func()) {
	n := u.one().size()
	if n > 0 && u.unsigned(4) != n {
		u.fail()
	}
	for ; n > 0 && !u.bad; n-- {
		element()
	}
}

// allRanks stands for every rank of a namespace.
const allRanks = -2

type proc struct {
	name stepName
	rank int
}

func (u *unpacker) procs() (procs []proc) {
	u.each(func() { procs = append(procs, proc{stepName(u.text()), u.i32()}) })
	return procs
}

// info is a directive of a request. Number is 1 for a flag that is set.
type info struct {
	key, text string
	number    uint64
}

// infos reads directives up to the first of a type that we have no use for.
func (u *unpacker) infos() (infos []info) {
	u.each(func() {
		in := info{key: u.text()}
		u.take(4) // flags
		switch kind := u.unsigned(2); kind {
		case typeUndefined:
			in.number = 1
		case typeString:
			in.text = u.text()
		case typeSize, typePid, typeInt, typeUint:
			in.number = u.size()
		default:
			in.number = u.integer(kind)
		}
		infos = append(infos, in)
	})
	return infos
}
