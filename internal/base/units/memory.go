package units

import (
	"fmt"
	"math/big"
	"strconv"
	"strings"
)

const (
	memorySuffixes = "MGTP"
	maxMemory      = 1 << 40 // MiB, which is 1024 PiB
)

// ParseMemory reads a number with an optional K, M, G, T or P (also KB, KiB and so on, in either case) and returns MiB, rounded
// up. The default unit is M. A fraction needs a unit, as whoever writes 1.5 is unlikely to mean megabytes.
func ParseMemory(text string) (int64, error) {
	n, suffix, ok := cutNumber(strings.ToUpper(strings.TrimSpace(text)))
	suffix = strings.TrimSpace(suffix)
	if suffix == "" && ok && n.IsInt() {
		suffix = "M"
	}
	unit := strings.TrimSuffix(strings.TrimSuffix(suffix, "B"), "I")
	power := strings.Index("K"+memorySuffixes, unit)
	if !ok || len(unit) != 1 || power < 0 {
		return 0, fmt.Errorf("%.40q is not a size: write a number, then K, M, G or T", text)
	}
	mib, ok := roundUp(n.Mul(n, big.NewRat(1<<(10*power), 1<<10)), maxMemory)
	if !ok {
		return 0, fmt.Errorf("%.40q is larger than 1024P", text)
	}
	return mib, nil
}

// cutNumber reads the decimal number that text begins with. It is exact: 1.1 hours are 66 minutes, and not a shade more.
func cutNumber(text string) (n *big.Rat, rest string, ok bool) {
	const mostDigits = 40
	rest = strings.TrimLeft(text, "0123456789.")
	digits := text[:len(text)-len(rest)]
	if len(digits) > mostDigits {
		return nil, rest, false
	}
	n, ok = new(big.Rat).SetString(digits)
	return n, rest, ok
}

// roundUp reports false if n is above most.
func roundUp(n *big.Rat, most int64) (int64, bool) {
	whole := new(big.Int).Quo(n.Num(), n.Denom()).Int64()
	if !n.IsInt() {
		whole++
	}
	return whole, n.Cmp(big.NewRat(most, 1)) <= 0
}

// Memory writes MiB in the largest unit that loses nothing but allows a half,
// as Slurm does: 500M, 2G, 1.50G, 224000M. Zero is "0".
func Memory(mib int64) string {
	switch mib {
	case 0:
		return "0"
	case Unlimited:
		return "UNLIMITED"
	}
	unit := 0
	for ; mib >= 1024 && mib%512 == 0 && unit+1 < len(memorySuffixes); unit++ {
		if mib%1024 != 0 {
			return strconv.FormatInt(mib/1024, 10) + ".50" + memorySuffixes[unit+1:unit+2]
		}
		mib /= 1024
	}
	return strconv.FormatInt(mib, 10) + memorySuffixes[unit:unit+1]
}
