package intake

import (
	"bytes"
	"encoding/json"
	"iter"
)

// TokenKind says what a Token is.
type TokenKind int

// Object and List open one, and End closes either. A Scalar is a string, a number, true, false or null.
const (
	Object TokenKind = iota
	List
	End
	Key
	Scalar
)

// Token is a piece of JSON.
type Token struct {
	Kind TokenKind
	// Text is the token's own part of the input, with any quotes.
	Text []byte
}

// Name returns what a Key says, or nil if it is malformed.
func (t Token) Name() []byte {
	if !bytes.ContainsRune(t.Text, '\\') {
		return bytes.Trim(t.Text, `"`)
	}
	var name string
	if json.Unmarshal(t.Text, &name) != nil {
		return nil
	}
	return []byte(name)
}

// Tokens yields the pieces of JSON text, and checks nothing. Unlike encoding/json's Decoder it copies nothing either,
// which is the point: it runs on input that has not been found safe to decode.
func Tokens(data []byte) iter.Seq[Token] {
	const spaces = " \t\r\n"
	return func(yield func(Token) bool) {
		for rest := bytes.TrimLeft(data, spaces+",:"); len(rest) > 0; rest = bytes.TrimLeft(rest, spaces+",:") {
			kind, size := Scalar, 1
			switch rest[0] {
			case '{':
				kind = Object
			case '[':
				kind = List
			case '}', ']':
				kind = End
			case '"':
				size = stringSize(rest)
				if after := bytes.TrimLeft(rest[size:], spaces); len(after) > 0 && after[0] == ':' {
					kind = Key
				}
			default:
				if size = bytes.IndexAny(rest, spaces+`,:{}[]"`); size < 0 {
					size = len(rest)
				}
			}
			if !yield(Token{kind, rest[:size]}) {
				return
			}
			rest = rest[size:]
		}
	}
}

// stringSize measures the string that data begins with.
func stringSize(data []byte) int {
	for i := 1; i < len(data); i++ {
		switch data[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(data)
}
