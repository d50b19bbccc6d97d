package options

import (
	"strings"

	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

const bsubMark = "#BSUB"

// bsubOptions maps the letters of LSF's bsub to sbatch's options.
var bsubOptions = []foreignOption{
	{'c', true, "chdir"}, {'e', true, "error"}, {'J', true, "job-name"}, {'m', true, "nodelist"}, {'M', true, "mem-per-cpu"},
	{'n', true, "ntasks"}, {'o', true, "output"}, {'q', true, "partition"}, {'W', true, "time"}, {'x', false, "exclusive"},
}

func (r *Request) readBSUB(settings []setting, name string, number int, line string) ([]setting, error) {
	l := foreignLine{r, lineName(name, number), settings}
	matches, err := l.scan(bsubOptions, name, number, bsubMark, line)
	for _, match := range matches {
		l.set(bsubOptions[match.Index].name, bsubValue(match))
	}
	return l.settings, err
}

func bsubValue(match getopt.Match) string {
	switch value := match.Value; bsubOptions[match.Index].letter {
	case 'm':
		return strings.Join(strings.Fields(value), ",")
	case 'M': // LSF counts kilobytes
		if strings.Trim(value, "0123456789") == "" {
			return value + "K"
		}
	case 'n': // least[,most]
		return value[strings.LastIndex(value, ",")+1:]
	case 'W': // [hours:]minutes
		if strings.Contains(value, ":") {
			return value + ":00"
		}
	}
	return match.Value
}
