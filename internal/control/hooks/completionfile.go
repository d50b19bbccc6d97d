package hooks

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
)

// completionFile is the file of jobcomp/filetxt. It is opened for each line, so it can be rotated at any time.
//
// Two leaders can have the same run in hand: one that died before it recorded its progress and the next, or one that stood still
// and has yet to learn that it is deposed. Neither can ask the other, so each looks at what the other has put in the file.
type completionFile struct {
	// seen is the file that has been read up to end, or nil.
	seen fs.FileInfo
	end  int64
	// theirs counts the lines of other leaders that no run of ours has matched.
	theirs map[string]int
}

// tailBytes holds more lines than a leader can have written and not committed.
const tailBytes = 16 << 20

// append adds a line unless another leader has. inherited says that its run ended before this leader's term.
func (f *completionFile) append(path, line string, inherited bool) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := f.readTheirs(file); err != nil {
		return err
	}
	if f.theirs[line] > 0 {
		f.theirs[line]--
		return nil
	}
	if !inherited {
		f.theirs = nil // all go in the same order, so no later run is among them
	}
	written, err := file.WriteString(line)
	end, seekErr := file.Seek(0, io.SeekCurrent)
	if err != nil && written > 0 && seekErr == nil {
		return errors.Join(err, file.Truncate(end-int64(written))) // a full disk must not leave half a line
	}
	if err == nil {
		f.end = end
	}
	return errors.Join(err, file.Close())
}

// readTheirs takes in the lines that have come since our last.
func (f *completionFile) readTheirs(file *os.File) error {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	if !os.SameFile(f.seen, info) || info.Size() < f.end {
		f.seen, f.end = info, 0
	}
	start := max(f.end, info.Size()-tailBytes)
	if start == info.Size() {
		return nil
	}
	reader, err := os.Open(file.Name())
	if err != nil {
		return err
	}
	defer reader.Close()
	tail, err := io.ReadAll(io.NewSectionReader(reader, start, info.Size()-start))
	if err != nil {
		return err
	}
	if f.theirs == nil {
		f.theirs = map[string]int{}
	}
	for line := range strings.Lines(string(tail)) {
		f.theirs[line]++
	}
	f.end = info.Size()
	return nil
}
