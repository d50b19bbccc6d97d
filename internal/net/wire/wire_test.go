package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

func pair(t interface{ Fatal(...any) }) (ends [2]net.Conn) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "pair")
		if ends[i], err = net.FileConn(file); err != nil {
			t.Fatal(err)
		}
		file.Close()
	}
	return ends
}

func TestMessageAboveLimitIsRefused(t *testing.T) {
	ends := pair(t)
	from, to := New(ends[0]), New(ends[1])
	defer from.Close()
	defer to.Close()
	to.Limit = 100
	for _, size := range []int{0, 98, 99} {
		if err := from.Send(&hostpb.Signed{Message: make([]byte, size)}); err != nil {
			t.Fatal(err)
		}
		got := &hostpb.Signed{}
		if err := to.Receive(got); errors.Is(err, ErrTooLarge) != (size == 99) || err == nil && len(got.Message) != size {
			t.Errorf("a value of %d bytes came as %d, with %v", size, len(got.Message), err)
		}
	}
}

// cut is a connection that breaks after so many bytes have been written to it.
type cut struct {
	net.Conn
	left int
}

func (c *cut) Write(data []byte) (int, error) {
	if len(data) > c.left {
		n, _ := c.Conn.Write(data[:c.left])
		c.Close()
		return n, net.ErrClosed
	}
	c.left -= len(data)
	return c.Conn.Write(data)
}

func TestLinkDeliversOnceAndInOrderAcrossBreaks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.IntRange(0, 3000), 0, 200).Draw(t, "sizes")
		cuts := rapid.SliceOfN(rapid.IntRange(0, 20000), 0, 12).Draw(t, "cuts")
		connect := func() (*Conn, *Conn) {
			ends := pair(t)
			if len(cuts) > 0 {
				side := cuts[0] % 2
				ends[side], cuts = &cut{ends[side], cuts[0]}, cuts[1:]
			}
			return New(ends[0]), New(ends[1])
		}
		var caller, echo *Link
		mended := make(chan struct{}, len(cuts)+1)
		near, far := connect()
		caller = NewLink(near, func() bool {
			near, far := connect()
			echo.Attach(far)
			caller.Attach(near)
			mended <- struct{}{}
			return true
		})
		echo = NewLink(far, func() bool { _, ok := <-mended; return ok })
		var echoing sync.WaitGroup
		echoing.Go(func() {
			for message := (&hostpb.Signed{}); echo.Receive(message) == nil; {
				echo.Send(message)
			}
		})
		defer echoing.Wait()
		defer close(mended)
		defer caller.Close()
		for i, size := range sizes {
			caller.Send(&hostpb.Signed{Message: bytes.Repeat([]byte{byte(i)}, size)})
		}
		for i, size := range sizes {
			got := &hostpb.Signed{}
			if err := caller.Receive(got); err != nil || !bytes.Equal(got.Message, bytes.Repeat([]byte{byte(i)}, size)) {
				t.Fatalf("message %d has %d bytes, not %d: %v", i, len(got.Message), size, err)
			}
		}
	})
}

func TestRelayTellsADeadProcessFromADeadRelay(t *testing.T) {
	for victim, want := range []error{io.EOF, ErrBroken} {
		process, middle, peer := pair(t), pair(t), pair(t)
		go Relay(process[1], middle[0])
		go Relay(peer[1], middle[1])
		link := NewLink(New(peer[0]), nil)
		if err := New(process[0]).Send(&api.Fault{Message: "last words"}); err != nil {
			t.Fatal(err)
		}
		got := &api.Fault{}
		if err := link.Receive(got); err != nil || got.Message != "last words" {
			t.Fatalf("got %q, %v", got.Message, err)
		}
		// Half a frame must not hide what follows it.
		if _, err := process[0].Write([]byte{0, 0, 1, 0, 'x'}); err != nil {
			t.Fatal(err)
		}
		[]net.Conn{process[0], middle[0]}[victim].Close()
		if err := link.Receive(got); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		process[0].Close()
	}
}

func FuzzLink(f *testing.F) {
	f.Add([]byte{0, 0, 0, 3, 0x0a, 1, 'x', 0x80, 0, 0, 1, 0xff, 0xff, 0xff, 0xff})
	f.Add([]byte{0x0f, 0xff, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		ends := pair(t)
		go func() {
			_, _ = ends[0].Write(data)
			ends[0].Close()
		}()
		link := NewLink(New(ends[1]), nil)
		for messages := 0; link.Receive(&hostpb.Signed{}) == nil; {
			if messages++; messages*headerSize > len(data) {
				t.Fatalf("%d messages in %d bytes", messages, len(data))
			}
		}
	})
}
