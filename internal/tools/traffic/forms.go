package traffic

import (
	"bufio"
	"fmt"
	"math"
	"strconv"
)

// Form is one way to show statistics.
type Form struct {
	Name  string
	Write func(*Statistics, *bufio.Writer)
}

// Forms lists them; the first three in the order of PrintModeVariable's bits.
var Forms = []Form{
	{"dot", (*Statistics).dot},
	{"table", (*Statistics).table},
	{"matrix", (*Statistics).matrix},
	{"heatmap", (*Statistics).heatmap},
}

func (s *Statistics) matrix(w *bufio.Writer) {
	flows := s.Flows
	for from := range s.Ranks {
		for to := range s.Ranks {
			var bytes int64
			if len(flows) > 0 && flows[0].From == from && flows[0].To == to {
				bytes, flows = flows[0].Bytes, flows[1:]
			}
			end := byte(' ')
			if to == s.Ranks-1 {
				end = '\n'
			}
			_, _ = w.Write(append(strconv.AppendInt(w.AvailableBuffer(), bytes, 10), end))
		}
	}
}

func (s *Statistics) table(w *bufio.Writer) {
	flows, collectives := s.Flows, s.Collectives
	for rank := range s.Ranks {
		if rank > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "Rank %d\n%8s %14s %18s\n", rank, "TO", "MESSAGES", "BYTES")
		for to := range s.Ranks {
			var f Flow
			if len(flows) > 0 && flows[0].From == rank && flows[0].To == to {
				f, flows = flows[0], flows[1:]
			}
			fmt.Fprintf(w, "%8d %14d %18d\n", to, f.Messages, f.Bytes)
		}
		for ; len(collectives) > 0 && collectives[0].Rank == rank; collectives = collectives[1:] {
			fmt.Fprintf(w, "  calls of %s: %d\n", collectives[0].Name, collectives[0].Calls)
		}
	}
}

// heaviest is the most bytes of any pair, and at least 1.
func (s *Statistics) heaviest() float64 {
	most := int64(1)
	for _, f := range s.Flows {
		most = max(most, f.Bytes)
	}
	return float64(most)
}

func (s *Statistics) dot(w *bufio.Writer) {
	fmt.Fprintln(w, "digraph traffic {")
	for rank := range s.Ranks {
		fmt.Fprintf(w, "  %d;\n", rank)
	}
	most := s.heaviest()
	for _, f := range s.Flows {
		fmt.Fprintf(w, "  %d -> %d [penwidth=%g, label=\"%d B\"];\n",
			f.From, f.To, math.Ceil(1000*float64(f.Bytes)/most)/100, f.Bytes)
	}
	fmt.Fprintln(w, "}")
}

// heatmap draws the matrix as SVG. A pair with no message stays white.
func (s *Statistics) heatmap(w *bufio.Writer) {
	const margin, side, ink = 70, 560, "#08306b"
	cell, most := side/float64(s.Ranks), s.heaviest()
	label := func(x, y float64, turn int, text string) {
		fmt.Fprintf(w, `<text transform="translate(%.1f %.1f) rotate(%d)">%s</text>`+"\n", x, y, turn, text)
	}
	fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" `+
		`font-family="sans-serif" font-size="13" text-anchor="middle">
<rect width="100%%" height="100%%" fill="white"/>
`, side+margin+20, side+2*margin)
	label(margin+side/2, 25, 0, "to rank")
	label(20, margin+side/2, -90, "from rank")
	for rank := 0; rank < s.Ranks; rank += (s.Ranks + 15) / 16 {
		middle := margin + (float64(rank)+0.5)*cell
		label(middle, margin-10, 0, strconv.Itoa(rank))
		label(margin-22, middle+4, 0, strconv.Itoa(rank))
	}
	for _, f := range s.Flows {
		fmt.Fprintf(w, `<rect x="%.2f" y="%.2f" width="%.3g" height="%.3[3]g" fill="%s" fill-opacity="%.2f">`+
			`<title>%d to %d: %d bytes in %d messages</title></rect>`+"\n",
			margin+float64(f.To)*cell, margin+float64(f.From)*cell, cell, ink,
			0.1+0.9*float64(f.Bytes)/most, f.From, f.To, f.Bytes, f.Messages)
	}
	fmt.Fprintf(w, `<rect x="%d" y="%[1]d" width="%d" height="%[2]d" fill="none" stroke="gray"/>
<linearGradient id="scale"><stop stop-color="%s" stop-opacity="0.1"/><stop offset="1" stop-color="%[3]s"/></linearGradient>
<rect x="%d" y="%d" width="%d" height="12" fill="url(#scale)"/>
`, margin, side, ink, margin+side/4, margin+side+20, side/2)
	label(margin+side/4, margin+side+50, 0, "0")
	label(margin+3*side/4, margin+side+50, 0, fmt.Sprintf("%.0f bytes", most))
	fmt.Fprintln(w, "</svg>")
}
