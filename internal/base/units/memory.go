package units

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	memorySuffixes = "MGTP"
	maxMemory      = 1 << 40 // MiB, which is 1024 PiB
)

// ParseMemory reads a whole number with an optional K, M, G, T or P (also KB,
// MB and so on, in either case) and returns MiB, rounded up. The default unit is M.
func ParseMemory(text string) (int64, error) {
	size := strings.ToUpper(strings.TrimSpace(text))
	suffix := strings.TrimLeft(size, "0123456789")
	n, err := strconv.ParseInt(size[:len(size)-len(suffix)], 10, 62)
	if suffix == "" {
		suffix = "M"
	}
	power := strings.IndexByte("K"+memorySuffixes, suffix[0]) - 1
	switch {
	case err != nil || power < -1 || (suffix[1:] != "" && suffix[1:] != "B"):
		return 0, fmt.Errorf("%.40q is not a size: write a whole number, then K, M, G or T", text)
	case n > maxMemory>>(10*max(power, 0)):
		return 0, fmt.Errorf("%.40q is larger than 1024P", text)
	case power < 0:
		return (n + 1023) / 1024, nil
	}
	return n << (10 * power), nil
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
