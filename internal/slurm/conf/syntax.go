package conf

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

const (
	maxFileSize     = 64 << 20
	maxFiles        = 1000
	maxIncludeDepth = 16
)

// pair is one Key=Value, and line is the pairs of a line with its continuations.
type (
	pair struct {
		key, value string
		at         Position
	}
	line []pair
)

// text returns a file's content with plain line ends and blanks, and no byte-order mark.
func (l *loader) text(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	switch {
	case err != nil:
		return "", err
	case len(data) > maxFileSize:
		return "", fmt.Errorf("%s is larger than %d MiB", path, maxFileSize>>20)
	case slices.Contains(data, 0):
		return "", fmt.Errorf("%s is not plain text: if it is UTF-16, save it as UTF-8", path)
	case len(l.files) >= maxFiles:
		return "", fmt.Errorf("%s is past the limit of %d files", path, maxFiles)
	}
	l.files = append(l.files, path)
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ", "\ufeff", "").Replace(string(data)), nil
}

// beside returns the path of a file next to slurm.conf, and whether it exists.
func (l *loader) beside(name string) (string, bool) {
	path := filepath.Join(l.folder, name)
	_, err := os.Stat(path)
	return path, !errors.Is(err, fs.ErrNotExist)
}

func (l *loader) readBeside(name string) []line {
	if path, ok := l.beside(name); ok {
		return l.read(path)
	}
	return nil
}

// read returns a file's lines, with those of the files that it includes.
func (l *loader) read(path string) []line {
	text, err := l.text(path)
	if err != nil {
		l.fail(Position{}, "%v", err)
	}
	return l.parse(nil, text, []string{path})
}

// parse appends to lines those of the last file in a chain of includes.
func (l *loader) parse(lines []line, text string, chain []string) []line {
	var joined strings.Builder
	at := Position{File: chain[len(chain)-1]}
	for i, raw := range strings.Split(text+"\n", "\n") {
		if joined.Len() == 0 {
			at.Line = i + 1
		}
		part, continued := strings.CutSuffix(strings.TrimRightFunc(stripComment(raw), unicode.IsSpace), `\`)
		joined.WriteString(part)
		if continued {
			continue
		}
		statement := strings.TrimSpace(joined.String())
		joined.Reset()
		if word, rest := cutWord(statement); strings.EqualFold(word, "include") {
			lines = l.include(lines, strings.Trim(rest, `"`), at, chain)
		} else if ln, err := splitPairs(statement, at); err != nil {
			l.fail(at, "%v", err)
		} else if len(ln) > 0 {
			lines = append(lines, ln)
		}
	}
	return lines
}

func (l *loader) include(lines []line, name string, at Position, chain []string) []line {
	if strings.Contains(name, "%c") {
		name = strings.ReplaceAll(name, "%c", strings.ToLower(clusterName(lines, l.config.ClusterName)))
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(l.folder, name)
	}
	paths := []string{name}
	if matches, err := filepath.Glob(name); err == nil && strings.Contains(name, "*") {
		paths = matches
		if len(paths) == 0 {
			l.warn(at, "Include: no file matches %s", name)
		}
	}
	for _, path := range paths {
		if slices.Contains(chain, path) || len(chain) > maxIncludeDepth {
			l.fail(at, "Include: %s includes itself, or includes nest more than %d deep", path, maxIncludeDepth)
		} else if text, err := l.text(path); err != nil {
			l.fail(at, "Include: %v", err)
		} else {
			lines = l.parse(lines, text, append(chain, path))
		}
	}
	return lines
}

func clusterName(lines []line, fallback string) string {
	for _, ln := range slices.Backward(lines) {
		if p, ok := ln.find("ClusterName"); ok {
			return p.value
		}
	}
	return fallback
}

// find returns the last pair with a key.
func (ln line) find(key string) (pair, bool) {
	for _, p := range slices.Backward(ln) {
		if strings.EqualFold(p.key, key) {
			return p, true
		}
	}
	return pair{}, false
}

// stripComment cuts a line at the first # that no backslash escapes.
func stripComment(raw string) string {
	for i := range len(raw) {
		if raw[i] == '#' && (i == 0 || raw[i-1] != '\\') {
			raw = raw[:i]
			break
		}
	}
	return strings.ReplaceAll(raw, `\#`, "#")
}

func trimLeft(s string) string { return strings.TrimLeftFunc(s, unicode.IsSpace) }

func cutWord(s string) (word, rest string) {
	if i := strings.IndexFunc(s, unicode.IsSpace); i >= 0 {
		return s[:i], trimLeft(s[i:])
	}
	return s, ""
}

// cutKey splits s after "Key=", allowing blanks before the sign.
func cutKey(s string) (key, rest string, ok bool) {
	rest = strings.TrimLeft(s, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_")
	key = s[:len(s)-len(rest)]
	rest, ok = strings.CutPrefix(trimLeft(rest), "=")
	return key, rest, ok && key != ""
}

func splitPairs(s string, at Position) (ln line, err error) {
	for s != "" {
		key, raw, ok := cutKey(s)
		if !ok {
			word, _ := cutWord(s)
			return nil, fmt.Errorf("expected Key=Value, found %+.40q: a value with blanks needs double quotes", word)
		}
		p := pair{key: key, at: at}
		s = trimLeft(raw)
		if quoted, ok := strings.CutPrefix(s, `"`); ok {
			if p.value, s, ok = strings.Cut(quoted, `"`); !ok {
				return nil, fmt.Errorf("%s: the closing quote is missing", key)
			}
		} else if !isEmptyValue(key, raw, len(ln) == 0) {
			p.value, s = cutWord(s)
		}
		if strings.ContainsAny(p.value, "“”‘’") {
			return nil, fmt.Errorf("%s: %s has a curly quote: write a plain \"", key, p.value)
		}
		ln = append(ln, p)
		s = trimLeft(s)
	}
	return ln, nil
}

// isEmptyValue reports whether the text after "key=" belongs to the next key, as in "PartitionName=p Nodes= State=UP".
// Slurm also allows blanks after the sign, so this can only be told from what follows. A line's first key always has a
// value, and that of TRESBillingWeights looks like a key itself.
func isEmptyValue(key, text string, firstOnLine bool) bool {
	rest := trimLeft(text)
	_, _, nextIsKey := cutKey(rest)
	return nextIsKey && rest != text && !firstOnLine && !strings.EqualFold(key, "TRESBillingWeights")
}
