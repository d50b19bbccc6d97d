package account

import (
	"iter"
	"strings"

	"github.com/tidwall/btree"
)

// A table is a sorted map whose copies share all that they have not changed.
type table[K, V any] struct{ tree tree[entry[K, V]] }

// tree is what a table needs of the library's B-tree. The compiler makes every method of a generic type again in each package
// that can see the type, even through private fields. Without this interface that would be 2,500 functions, and five seconds,
// for every package that imports the state.
type tree[T any] interface {
	Get(key T) (T, bool)
	Set(item T) (T, bool)
	Delete(key T) (T, bool)
	Max() (T, bool)
	Len() int
	Ascend(pivot T, yield func(T) bool)
	Scan(yield func(T) bool)
	fork() tree[T]
	detach()
}

type bTree[T any] struct{ *btree.BTreeG[T] }

// The library's Copy writes to its receiver, which would race with other forks, so it is given a copy of the header.
func (t bTree[T]) fork() tree[T] {
	header := *t.BTreeG
	return bTree[T]{header.Copy()}
}

func (t bTree[T]) detach() { t.Copy() }

type entry[K, V any] struct {
	key   K
	value V
}

func newTable[K, V any](compare func(a, b K) int) table[K, V] {
	less := func(a, b entry[K, V]) bool { return compare(a.key, b.key) < 0 }
	return table[K, V]{bTree[entry[K, V]]{btree.NewBTreeGOptions(less, btree.Options{NoLocks: true, Degree: 16})}}
}

// fork returns a copy to change, in constant time. t itself must not be changed again.
func (t table[K, V]) fork() table[K, V] { return table[K, V]{t.tree.fork()} }

// detach lets t be changed after a fork all the same. Only forks and changes may not run beside it.
func (t table[K, V]) detach() { t.tree.detach() }

// get returns the zero value for a key that is absent.
func (t table[K, V]) get(key K) V {
	found, _ := t.tree.Get(entry[K, V]{key: key})
	return found.value
}

// set and remove return the value that was there.
func (t table[K, V]) set(key K, value V) V {
	old, _ := t.tree.Set(entry[K, V]{key, value})
	return old.value
}

func (t table[K, V]) remove(key K) V {
	old, _ := t.tree.Delete(entry[K, V]{key: key})
	return old.value
}

// from yields the entries from a key on.
func (t table[K, V]) from(first K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		t.tree.Ascend(entry[K, V]{key: first}, func(e entry[K, V]) bool { return yield(e.key, e.value) })
	}
}

func (t table[K, V]) keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		t.tree.Scan(func(e entry[K, V]) bool { return yield(e.key) })
	}
}

func (t table[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.Scan(func(e entry[K, V]) bool { return yield(e.value) })
	}
}

// An index relates each name to a sorted set of keys, such as a user to their associations.
type index[K any] struct{ links table[link[K], struct{}] }

type link[K any] struct {
	name string
	key  K
}

// newIndex takes an order in which the zero key comes first.
func newIndex[K any](compare func(a, b K) int) index[K] {
	return index[K]{newTable[link[K], struct{}](func(a, b link[K]) int {
		if a.name != b.name {
			return strings.Compare(a.name, b.name)
		}
		return compare(a.key, b.key)
	})}
}

func (x index[K]) fork() index[K] { return index[K]{x.links.fork()} }

// mark adds a link if sign is positive, and otherwise removes it.
func (x index[K]) mark(name string, key K, sign int) {
	if sign > 0 {
		x.links.set(link[K]{name, key}, struct{}{})
	} else {
		x.links.remove(link[K]{name, key})
	}
}

func (x index[K]) of(name string) iter.Seq[K] {
	var first K
	return x.from(name, first)
}

// from yields a name's keys from one on.
func (x index[K]) from(name string, first K) iter.Seq[K] {
	return func(yield func(K) bool) {
		for l := range x.links.from(link[K]{name, first}) {
			if l.name != name || !yield(l.key) {
				return
			}
		}
	}
}

// A multiset counts priorities, so that the highest is known without a look at every record.
type multiset struct{ table[uint32, int] }

func (m multiset) add(priority uint32, sign int) {
	if count := m.get(priority) + sign; count == 0 {
		m.remove(priority)
	} else {
		m.set(priority, count)
	}
}

func (m multiset) highest() uint32 {
	last, _ := m.tree.Max()
	return last.key
}
