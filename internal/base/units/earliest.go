package units

// Earliest is the earlier of two times, where 0 is never.
func Earliest(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// Reached reports whether a time has come. If not, it brings next forward to that time, so that the caller looks again then.
func Reached(at, now int64, next *int64) bool {
	if at > now {
		*next = Earliest(*next, at)
	}
	return at <= now
}
