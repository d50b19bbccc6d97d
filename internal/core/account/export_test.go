package account

import "fmt"

// Leftover describes anything that still counts jobs.
func (b *Book) Leftover() string {
	for k, t := range b.tallies {
		holds := t.submitted != 0 || len(t.nodes) != 0
		for _, m := range t.meters {
			holds = holds || m.held != 0 || m.rate != 0 || m.due != 0
		}
		if holds {
			return fmt.Sprintf("%v still counts %+v", k, t)
		}
	}
	for k := range b.live {
		return fmt.Sprintf("%v is still live", k)
	}
	return ""
}
