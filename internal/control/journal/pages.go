package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"slices"
)

// bbolt trusts its file. It follows a damaged length or page number out of its memory map, in a goroutine whose crash
// nobody can catch, and it passes over a damaged meta page to the one before, which drops the last commit without a word.
// Its own checker has the same trust. So the file is first read here, with every number tested against its bounds.
//
// The layout is bbolt's version 2, in the machine's byte order:
//
//	page            id (8 bytes), flags (2), count (2), overflow pages (4), then count elements, then their keys and values
//	meta page       a page header, magic (4), version (4), page size (4), flags (4), root bucket (16), freelist (8),
//	                number of pages (8), transaction id (8), checksum (8)
//	branch element  offset of the key (4), its size (4), child page (8)
//	leaf element    flags (4), offset of the key (4), its size (4), size of the value (4)
//	bucket          root page (8), sequence (8), and, if the root page is 0, a leaf page inline
const (
	pageHeaderSize   = 16
	elementSize      = 16
	bucketHeaderSize = 16
	metaSize         = 64
	branchPage       = 1
	leafPage         = 2
	bucketElement    = 1
)

var native = binary.NativeEndian

// meta is the root of one commit. Pages 0 and 1 hold the last two.
type meta [metaSize]byte

func (m *meta) pageSize() int64     { return int64(native.Uint32(m[8:])) }
func (m *meta) root() uint64        { return native.Uint64(m[16:]) }
func (m *meta) pages() uint64       { return native.Uint64(m[40:]) }
func (m *meta) transaction() uint64 { return native.Uint64(m[48:]) }

func (m *meta) valid() bool {
	sum := fnv.New64a()
	sum.Write(m[:metaSize-8])
	return sum.Sum64() == native.Uint64(m[metaSize-8:])
}

// correct undoes one flipped bit, if that makes the checksum right.
func (m *meta) correct() bool {
	for bit := range metaSize * 8 {
		m[bit/8] ^= 1 << (bit % 8)
		if m.valid() {
			return true
		}
		m[bit/8] ^= 1 << (bit % 8)
	}
	return false
}

// pageFile is a bbolt file that has not been trusted yet.
type pageFile struct {
	file *os.File
	// meta is the newest that is valid.
	meta meta
	// corrected holds, by offset, each meta that had one flipped bit.
	corrected map[int64]meta
	// torn is set if the other meta is beyond correction, as a power cut during a commit may leave it.
	torn bool
}

var errNoMeta = errors.New("it is not a log, or both its meta pages are damaged")

func readPageFile(file *os.File) (*pageFile, error) {
	p := &pageFile{file: file, corrected: map[int64]meta{}}
	first, hasFirst := p.readMeta(0)
	pageSize := int64(os.Getpagesize())
	if hasFirst {
		pageSize = first.pageSize()
	}
	second, hasSecond := p.readMeta(pageSize)
	switch {
	case !hasFirst && !hasSecond:
		return nil, errNoMeta
	case !hasSecond, hasFirst && first.transaction() > second.transaction():
		p.meta = first
	default:
		p.meta = second
	}
	p.torn = !hasFirst || !hasSecond
	return p, nil
}

func (p *pageFile) readMeta(page int64) (m meta, ok bool) {
	offset := page + pageHeaderSize
	if _, err := p.file.ReadAt(m[:], offset); err != nil {
		return m, false
	}
	if m.valid() {
		return m, true
	}
	if !m.correct() {
		return m, false
	}
	p.corrected[offset] = m
	return m, true
}

// repair writes back the metas that were corrected.
func (p *pageFile) repair() error {
	for offset, m := range p.corrected {
		if _, err := p.file.WriteAt(m[:], offset); err != nil {
			return err
		}
		if err := p.file.Sync(); err != nil {
			return err
		}
	}
	return nil
}

// walk calls visit for each key of each bucket, in order, and returns the buckets' names.
func (p *pageFile) walk(visit func(bucket string, key, value []byte) error) (buckets []string, err error) {
	size, err := p.file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	if want := int64(p.meta.pages()) * p.meta.pageSize(); size < want {
		return nil, fmt.Errorf("it is cut short, to %d bytes of %d", size, want)
	}
	used := make([]bool, p.meta.pages())
	root := &tree{pageFile: p, used: used, flags: bucketElement}
	root.visit = func(name, header []byte) error {
		buckets = append(buckets, string(name))
		bucket := &tree{pageFile: p, used: used}
		bucket.visit = func(key, value []byte) error { return visit(string(name), key, value) }
		return bucket.walkBucket(header)
	}
	err = root.walkPage(p.meta.root(), nil)
	return buckets, err
}

// tree is a walk through one B+ tree: a bucket, or the root that lists the buckets.
type tree struct {
	*pageFile
	// used marks the pages that any tree has reached.
	used []bool
	// flags are those that each leaf element must have.
	flags   uint32
	visit   func(key, value []byte) error
	lastKey []byte
}

func (t *tree) walkBucket(header []byte) error {
	if len(header) < bucketHeaderSize {
		return errors.New("a bucket's header is cut short")
	}
	root, inline := native.Uint64(header), header[bucketHeaderSize:]
	if root != 0 && len(inline) == 0 {
		return t.walkPage(root, nil)
	}
	if root != 0 || len(inline) < pageHeaderSize || native.Uint64(inline) != 0 || native.Uint32(inline[12:]) != 0 {
		return errors.New("a bucket's header is wrong")
	}
	return t.walkElements(0, inline, nil)
}

// walkPage is given the key under which a branch lists the page, or nil for a root.
func (t *tree) walkPage(id uint64, firstKey []byte) error {
	pages, pageSize := t.meta.pages(), t.meta.pageSize()
	if id < 2 || id >= pages {
		return fmt.Errorf("it refers to page %d, and has %d", id, pages)
	}
	var header [pageHeaderSize]byte
	if _, err := t.file.ReadAt(header[:], int64(id)*pageSize); err != nil {
		return err
	}
	end := id + 1 + uint64(native.Uint32(header[12:]))
	if native.Uint64(header[:]) != id || end > pages || slices.Contains(t.used[id:end], true) {
		return fmt.Errorf("the header of page %d is wrong", id)
	}
	for covered := id; covered < end; covered++ {
		t.used[covered] = true
	}
	page := make([]byte, int64(end-id)*pageSize)
	if _, err := t.file.ReadAt(page, int64(id)*pageSize); err != nil {
		return err
	}
	return t.walkElements(id, page, firstKey)
}

// walkElements relies on bbolt packing keys and values straight after the elements, with no gap, and leaving the rest of
// the page zero. A wrong count, offset or size breaks that.
func (t *tree) walkElements(id uint64, page, firstKey []byte) error {
	wrong := func(what string) error { return fmt.Errorf("page %d has a wrong %s", id, what) }
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	next := pageHeaderSize + count*elementSize
	switch {
	case kind != leafPage && (kind != branchPage || id == 0):
		return wrong("type")
	case next > len(page), count == 0 && (firstKey != nil || kind == branchPage):
		return wrong("count")
	}
	for i := range count {
		at := pageHeaderSize + i*elementSize
		e := parseElement(kind, page[at:])
		if at+e.offset != next || e.keySize == 0 || next+e.keySize+e.valueSize > len(page) {
			return wrong("offset or size")
		}
		key, value := page[next:][:e.keySize], page[next+e.keySize:][:e.valueSize]
		next += e.keySize + e.valueSize
		if i == 0 && firstKey != nil && !bytes.Equal(key, firstKey) || bytes.Compare(key, t.lastKey) <= 0 {
			return wrong("key")
		}
		var err error
		switch {
		case kind == branchPage:
			err = t.walkPage(e.child, key)
		case e.flags != t.flags:
			err = wrong("flag")
		default:
			t.lastKey = key
			err = t.visit(key, value)
		}
		if err != nil {
			return err
		}
	}
	if count == 0 && len(bytes.TrimLeft(page[next:], "\x00")) > 0 {
		return wrong("count")
	}
	return nil
}

// element is one of a branch or a leaf. Its offset counts from the element itself.
type element struct {
	offset, keySize, valueSize int
	flags                      uint32
	child                      uint64
}

func parseElement(kind uint16, data []byte) element {
	size := func(at int) int { return int(native.Uint32(data[at:])) }
	if kind == branchPage {
		return element{offset: size(0), keySize: size(4), child: native.Uint64(data[8:])}
	}
	return element{flags: native.Uint32(data), offset: size(4), keySize: size(8), valueSize: size(12)}
}
