package jobsubmit

import (
	"strconv"
	"strings"
)

// literal is a value in Lua's syntax. Users' text gets into one only through [text].
type literal string

const none literal = "nil"

// text quotes a string, whatever its bytes.
func text(s string) literal {
	quoted := append(make([]byte, 0, len(s)+2), '"')
	for _, c := range []byte(s) {
		if c < ' ' || c == '"' || c == '\\' {
			quoted = append(quoted, '\\', '0'+c/100, '0'+c/10%10, '0'+c%10)
		} else {
			quoted = append(quoted, c)
		}
	}
	return literal(append(quoted, '"'))
}

// optional is nil for an empty string, as Slurm's null pointers are.
func optional(s string) literal {
	if s == "" {
		return none
	}
	return text(s)
}

func commaList(items []string) literal { return optional(strings.Join(items, ",")) }

type integer interface {
	~int | ~int32 | ~int64 | ~uint32 | ~uint64
}

func number[N integer](n N) literal { return literal(strconv.FormatInt(int64(n), 10)) }

// numberOr is unset in place of 0.
func numberOr[N integer](n N, unset int64) literal {
	if n == 0 {
		return number(unset)
	}
	return number(n)
}

func bit(on bool, mask int64) int64 {
	if on {
		return mask
	}
	return 0
}

func either[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

// table builds a table.
type table struct{ strings.Builder }

// put adds a field whose name is ours, and a word.
func (t *table) put(name string, value literal) {
	if value != none {
		t.WriteString(name)
		t.WriteByte('=')
		t.add(value)
	}
}

func (t *table) putAt(key, value literal) { t.put("["+string(key)+"]", value) }

func (t *table) add(value literal) {
	t.WriteString(string(value))
	t.WriteByte(',')
}

func (t *table) literal() literal { return literal("{" + t.String() + "}") }

// record makes a table of names and values, which come in turn.
func record(pairs ...literal) literal {
	var t table
	for i := 0; i < len(pairs); i += 2 {
		t.put(string(pairs[i]), pairs[i+1])
	}
	return t.literal()
}
