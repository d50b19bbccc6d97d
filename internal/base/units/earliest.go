package units

// Earliest is the earlier of two times, where 0 is never.
func Earliest(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
