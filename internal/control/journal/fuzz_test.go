package journal

import (
	"os"
	"testing"
)

// Whatever is written over a part of the log's file, it is read whole or refused.
func FuzzLogFile(f *testing.F) {
	dir := crashedLog(f, 10, 5000, 10)
	whole := read(f, dir+"/raft.db")
	page := uint32(os.Getpagesize())
	for _, at := range []uint32{16, page + 32, 2*page + 8, 3*page + 16, 4*page + 10} {
		f.Add(at, []byte{0xff, 0xff, 0, 1})
	}
	f.Fuzz(func(t *testing.T, at uint32, patch []byte) {
		file, err := os.Create(t.TempDir() + "/raft.db")
		must(t, err)
		defer file.Close()
		data := append([]byte{}, whole[:min(len(whole), 16*int(page))]...)
		copy(data[int(at)%len(data):], patch)
		_, err = file.Write(data)
		must(t, err)
		entries := 0
		_, _ = scan(file, func(*storedEntry) error {
			if entries++; entries > len(data) {
				t.Fatal("the pages lead in a circle")
			}
			return nil
		})
	})
}
