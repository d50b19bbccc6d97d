// Package hostlist reads and writes Slurm's host lists, such as
// "n[01-04,07],r[1-2]c[1-8]", and orders host names as Slurm does.
package hostlist

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

const (
	// MaxHosts is the most names that one list may stand for.
	MaxHosts = 1 << 20
	// MaxNameLength is the longest name, in bytes.
	MaxNameLength = 255

	maxDigits = 18 // so that a number and its successor fit an int64
)

// ErrTooMany reports a list that stands for more than MaxHosts names.
var ErrTooMany = errors.New("more than 1048576 names")

// span is a range of numbers, each padded with zeros to width.
type span struct {
	low, high int64
	width     int
}

// segment is literal text and the bracket group after it, if there is one.
type segment struct {
	text  string
	spans []span
}

// pattern is one entry of a list. As in Slurm, its last group varies fastest, then its first, then its second, and so on.
type pattern []segment

// Expand returns the names in a list, in order and with any repeats. Commas or
// blanks separate entries. A list past MaxHosts is refused before it is expanded.
func Expand(list string) ([]string, error) {
	patterns, total, err := parse(list)
	if err != nil || total == 0 {
		return nil, err
	}
	names := make([]string, 0, total)
	for _, p := range patterns {
		names = p.appendNames(names)
	}
	return names, nil
}

// Count returns how many names Expand would, without making them.
func Count(list string) (int, error) {
	_, total, err := parse(list)
	return total, err
}

func (p pattern) appendNames(names []string) []string {
	var suffix string
	if last := len(p) - 1; last >= 0 && p[last].spans == nil {
		p, suffix = p[:last], p[last].text
	}
	if len(p) == 0 {
		return append(names, suffix)
	}
	stems := []string{""}
	for _, group := range p[:len(p)-1] {
		var longer []string
		for _, part := range group.appendNames(nil, "", "") {
			for _, stem := range stems {
				longer = append(longer, stem+part)
			}
		}
		stems = longer
	}
	for _, stem := range stems {
		names = p[len(p)-1].appendNames(names, stem, suffix)
	}
	return names
}

func (g segment) appendNames(names []string, stem, suffix string) []string {
	var buffer [MaxNameLength]byte
	name := append(append(buffer[:0], stem...), g.text...)
	for _, s := range g.spans {
		for n := s.low; n <= s.high; n++ {
			names = append(names, string(append(appendPadded(name, n, s.width), suffix...)))
		}
	}
	return names
}

func appendPadded(b []byte, n int64, width int) []byte {
	var scratch [20]byte
	digits := strconv.AppendInt(scratch[:0], n, 10)
	for range width - len(digits) {
		b = append(b, '0')
	}
	return append(b, digits...)
}

func parse(list string) (patterns []pattern, total int, err error) {
	for _, entry := range split(list) {
		p, count, err := parsePattern(entry)
		total += count
		if err == nil && total > MaxHosts {
			err = ErrTooMany
		}
		if err != nil {
			return nil, 0, fmt.Errorf("invalid host list %.80q: %w", entry, err)
		}
		patterns = append(patterns, p)
	}
	return patterns, total, nil
}

// split cuts a list at the commas and blanks that are outside brackets.
func split(list string) (entries []string) {
	start, inside := -1, false
	for i, r := range list {
		if r == '[' || r == ']' {
			inside = r == '['
		}
		separator := !inside && (r == ',' || unicode.IsSpace(r))
		if separator && start >= 0 {
			entries, start = append(entries, list[start:i]), -1
		} else if !separator && start < 0 {
			start = i
		}
	}
	if start >= 0 {
		entries = append(entries, list[start:])
	}
	return entries
}

func parsePattern(entry string) (p pattern, count int, err error) {
	count, length := 1, 0
	for entry != "" {
		text, rest, opened := strings.Cut(entry, "[")
		group, rest, closed := strings.Cut(rest, "]")
		if opened != closed || strings.Contains(text, "]") {
			return nil, 0, errors.New("its brackets do not match")
		}
		seg := segment{text: text}
		length += len(text)
		if opened {
			var size, digits int
			if seg.spans, size, digits, err = parseGroup(group); err != nil {
				return nil, 0, err
			}
			if count > MaxHosts/size {
				return nil, 0, ErrTooMany
			}
			count, length = count*size, length+digits
		}
		if length > MaxNameLength {
			return nil, 0, fmt.Errorf("a name is longer than %d bytes", MaxNameLength)
		}
		p, entry = append(p, seg), rest
	}
	return p, count, nil
}

// parseGroup reads what is between brackets, and gives the number of values
// and the length of the longest.
func parseGroup(group string) (spans []span, size, digits int, err error) {
	for item := range strings.SplitSeq(group, ",") {
		first, last, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			last = first
		}
		low, lowOK := parseNumber(first)
		high, highOK := parseNumber(last)
		if !lowOK || !highOK || high < low {
			return nil, 0, 0, fmt.Errorf("%.40q is not a number or a rising range", item)
		}
		if high-low >= int64(MaxHosts-size) {
			return nil, 0, 0, ErrTooMany
		}
		size += int(high-low) + 1
		digits = max(digits, len(first), len(last))
		spans = append(spans, span{low, high, len(first)})
	}
	return spans, size, digits, nil
}

func parseNumber(digits string) (n int64, ok bool) {
	for i := range len(digits) {
		if !isDigit(digits[i]) {
			return 0, false
		}
		n = n*10 + int64(digits[i]-'0')
	}
	return n, digits != "" && len(digits) <= maxDigits
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
