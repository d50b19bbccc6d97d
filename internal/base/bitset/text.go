package bitset

import (
	"fmt"
	"strconv"
	"strings"
)

// Limit bounds the members that Parse and ParseHex accept: each is below it.
const Limit = 1 << 16

// Parse reads a list such as "0-3,8". Blank text is the empty set.
func Parse(list string) (s Set, err error) {
	if list = strings.TrimSpace(list); list == "" {
		return nil, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		first, last, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			last = first
		}
		low, lowErr := strconv.ParseUint(first, 10, 16)
		high, highErr := strconv.ParseUint(last, 10, 16)
		if lowErr != nil || highErr != nil || high < low {
			return nil, fmt.Errorf("%.40q is not a number or a rising range below %d", item, Limit)
		}
		s.addRange(int(low), int(high)+1)
	}
	return s, nil
}

// String writes s as Parse reads it.
func (s Set) String() string {
	var out []byte
	for n := range s.All() {
		switch {
		case !s.Has(n - 1):
			out = strconv.AppendInt(append(out, ','), int64(n), 10)
		case !s.Has(n + 1):
			out = strconv.AppendInt(append(out, '-'), int64(n), 10)
		}
	}
	return strings.TrimPrefix(string(out), ",")
}

// ParseHex reads a mask such as "0xF0", "f0" or the kernel's "00000001,000000f0".
func ParseHex(mask string) (s Set, err error) {
	digits := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(mask)), "0x")
	digits = strings.ReplaceAll(digits, ",", "")
	if len(digits) > Limit/4 {
		return nil, fmt.Errorf("a mask has at most %d digits", Limit/4)
	}
	for {
		cut := max(0, len(digits)-16)
		word, err := strconv.ParseUint(digits[cut:], 16, 64)
		if err != nil {
			return nil, fmt.Errorf("%.40q is not a hexadecimal mask", mask)
		}
		s = append(s, word)
		digits = digits[:cut]
		if cut == 0 {
			return s.trim(), nil
		}
	}
}

// Hex writes s as a mask such as "0x0F", with enough digits for width bits.
func (s Set) Hex(width int) string {
	digits := max(1, (max(width, s.Max()+1)+3)/4)
	out := append(make([]byte, 0, 2+digits), "0x"...)
	for i := digits - 1; i >= 0; i-- {
		var word uint64
		if i/16 < len(s) {
			word = s[i/16]
		}
		out = append(out, "0123456789ABCDEF"[word>>(i%16*4)&15])
	}
	return string(out)
}
