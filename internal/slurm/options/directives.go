package options

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/units"
)

const (
	directiveMark = "#SBATCH"
	pbsMark       = "#PBS"
	// maxDirectives bounds the lines of options in a script.
	maxDirectives = 10_000
	// maxLinesNamed bounds the line numbers in a note.
	maxLinesNamed = 8
)

// ReadScript adds the options in a script's #SBATCH, #PBS and #BSUB lines, which end at its first command.
func (r *Request) ReadScript(name, script string) error {
	if err := r.readDirectives(name, script); err != nil || len(r.scripted) == 0 {
		return err
	}
	return r.apply()
}

func (r *Request) readDirectives(name, script string) error {
	var late, misspelt []int
	var foreign []setting
	number, directives, inHeader := 0, 0, true
	for line := range strings.Lines(script) {
		number++
		line = strings.TrimSuffix(line, "\n")
		trimmed := strings.TrimSpace(line)
		var err error
		switch {
		case !inHeader && strings.HasPrefix(trimmed, directiveMark):
			late = append(late, number)
		case !inHeader:
		case strings.HasPrefix(line, directiveMark):
			directives++
			err = r.readDirective(name, number, line[len(directiveMark):])
		case strings.HasPrefix(line, pbsMark) && !r.IgnorePBS:
			directives++
			foreign, err = r.readPBS(foreign, name, number, line[len(pbsMark):])
		case strings.HasPrefix(line, bsubMark) && !r.IgnorePBS:
			directives++
			foreign, err = r.readBSUB(foreign, name, number, line[len(bsubMark):])
		case resemblesDirective(trimmed):
			misspelt = append(misspelt, number)
		}
		if err != nil {
			return err
		}
		if directives > maxDirectives {
			return failf("%s has more than %d lines of options", name, maxDirectives)
		}
		inHeader = inHeader && (trimmed == "" || trimmed[0] == '#')
		// What follows may be another script that this one writes or submits.
		if !inHeader && (strings.Contains(line, "<<") || strings.Contains(line, "#!/")) {
			break
		}
	}
	if len(foreign) > 0 {
		first := slices.Concat(foreign, at(r.scripted, 0))
		r.scripted = append([][]setting{first}, r.scripted[min(1, len(r.scripted)):]...)
	}
	r.noteLines(name, misspelt, "a directive must begin with exactly #SBATCH, in the first column")
	r.noteLines(name, late, "#SBATCH lines must come before the first command")
	return nil
}

func (r *Request) noteLines(name string, numbers []int, rule string) {
	if len(numbers) == 0 {
		return
	}
	var list []string
	for _, number := range numbers[:min(len(numbers), maxLinesNamed)] {
		list = append(list, strconv.Itoa(number))
	}
	if len(numbers) > maxLinesNamed {
		list = append(list, "...")
	}
	if len(numbers) == 1 {
		r.Notef("line %s of %s is ignored: %s", list[0], name, rule)
	} else {
		r.Notef("lines %s of %s are ignored: %s", strings.Join(list, ", "), name, rule)
	}
}

// resemblesDirective reports whether a line that is not a directive was likely meant as one.
// Two hashes are the usual way to turn one off.
func resemblesDirective(line string) bool {
	words := strings.Fields(strings.TrimLeft(unpaste(line), "#!$ \t"))
	if strings.HasPrefix(line, "##") || len(words) < 2 || words[1][0] != '-' {
		return false
	}
	// A comment may well show how to submit the script.
	if words[0] == "sbatch" && !strings.HasPrefix(line, "#sbatch") {
		return false
	}
	return words[0] == "SLURM" || len(words[0]) >= len("BATCH") && len(words[0]) <= len("SBATCH")+1 &&
		units.EditDistance(strings.ToUpper(words[0]), "SBATCH") <= 2
}

func lineName(name string, number int) string { return fmt.Sprintf("line %d of %s", number, name) }

func (r *Request) readDirective(name string, number int, line string) error {
	words, err := splitDirective(name, number, line)
	if err != nil {
		return err
	}
	if len(r.scripted) == 0 {
		r.scripted = make([][]setting, 1)
	}
	if len(words) > 0 && (strings.EqualFold(words[0], "hetjob") || strings.EqualFold(words[0], "packjob")) {
		r.scripted, words = append(r.scripted, nil), words[1:]
	}
	where := lineName(name, number)
	advised := len(r.advice)
	settings, rest, err := r.scan(words, Script, where)
	if err != nil {
		r.advice = append(r.advice, advice{text: fmt.Sprintf("%s is: %s%s", where, directiveMark, line)})
		return err
	}
	if len(rest) > 0 {
		// A bad value is the likelier cause, as in "--time = 5".
		scratch := newPart(r)
		scratch.given = settings
		if err := scratch.apply(); err != nil {
			return err
		}
		r.advice = r.advice[:advised]
		r.checkPasted(words, settings, where)
		m := misusef("Invalid directive found in batch script: %s", rest[0]).hintf("%s is: %s%s", where, directiveMark, line)
		if len(settings) > 0 && len(r.advice) == advised {
			last := settings[len(settings)-1]
			if last.value != "" {
				m = m.hintf("put a value with blanks in quotes: --%s=\"%s %s\"", last.option.Long, last.value, rest[0])
			} else if last.option.Optional {
				m = m.hintf("this option's value needs an equals sign: --%s=%s", last.option.Long, rest[0])
			}
		}
		return m
	}
	last := len(r.scripted) - 1
	r.scripted[last] = append(r.scripted[last], settings...)
	return nil
}

// splitDirective splits a line into words. It knows quotes, backslashes and comments, and expands nothing.
func splitDirective(name string, number int, line string) (words []string, _ error) {
	var word strings.Builder
	var quote byte
	inWord, start := false, 0
	for i := 0; i < len(line) && (quote != 0 || line[i] != '#' || isImageValue(words, word.String())); i++ {
		switch c := line[i]; {
		case c == '\\' && i+1 < len(line):
			i++
			word.WriteByte(line[i])
		case quote != 0 && c == quote:
			quote = 0
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote == 0 && (c == ' ' || c == '\t' || c == '\r'):
			if inWord {
				words, start = append(words, word.String()), i
				word.Reset()
			}
			inWord = false
			continue
		default:
			word.WriteByte(c)
		}
		inWord = true
	}
	if quote != 0 {
		return nil, fatalf("%s: line %d: Unmatched `%c` in [%s]", name, number, quote, line[start:])
	}
	if inWord {
		words = append(words, word.String())
	}
	return words, nil
}
