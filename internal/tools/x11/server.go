package x11

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

const (
	socketPrefix = "/tmp/.X11-unix/X"
	firstPort    = 6000
	cookieKind   = "MIT-MAGIC-COOKIE-1"
)

// server is the user's real display.
type server struct {
	network, address string
	cookie           []byte
}

// findServer reads a name such as ":0" or "localhost:10.0", and asks xauth for its cookie.
func findServer(display string) (*server, error) {
	colon := strings.LastIndex(display, ":")
	digits, _, _ := strings.Cut(display[colon+1:], ".")
	number, err := strconv.ParseUint(digits, 10, 16)
	if colon < 0 || err != nil {
		return nil, fmt.Errorf("DISPLAY=%s does not name a display", display)
	}
	s := &server{network: "unix", address: socketPrefix + digits}
	if host := display[:colon]; host != "" && host != "unix" {
		s.network = "tcp"
		s.address = net.JoinHostPort(strings.Trim(host, "[]"), fmt.Sprint(firstPort+number))
	}
	listing, _ := exec.Command("xauth", "list", display).Output() // a display may need no cookie
	for line := range strings.Lines(string(listing)) {
		if words := strings.Fields(line); len(words) == 3 && words[1] == cookieKind {
			s.cookie, err = hex.DecodeString(words[2])
			break
		}
	}
	return s, err
}

// relay connects a program to the display.
func (s *server) relay(program net.Conn) {
	greeting, err := authorize(program, s.cookie)
	if err != nil {
		return
	}
	display, err := net.Dial(s.network, s.address)
	if err != nil {
		fmt.Fprintln(os.Stderr, "x11: error:", err)
		return
	}
	defer display.Close()
	if _, err := display.Write(greeting); err == nil {
		join(program, display)
	}
}

// authorize reads a program's opening message, and returns it with the cookie in place of its own credentials.
func authorize(from io.Reader, cookie []byte) ([]byte, error) {
	header := make([]byte, 12)
	if _, err := io.ReadFull(from, header); err != nil {
		return nil, err
	}
	var order binary.ByteOrder = binary.LittleEndian
	if header[0] == 'B' {
		order = binary.BigEndian
	}
	padded := func(n int) int { return (n + 3) &^ 3 }
	nameLength, dataLength := header[6:8], header[8:10]
	isOwnUser := padded(int(order.Uint16(nameLength))) + padded(int(order.Uint16(dataLength)))
	if _, err := io.CopyN(io.Discard, from, int64(isOwnUser)); err != nil {
		return nil, err
	}
	var kind string
	if len(cookie) > 0 {
		kind = cookieKind
	}
	order.PutUint16(nameLength, uint16(len(kind)))
	order.PutUint16(dataLength, uint16(len(cookie)))
	credentials := make([]byte, padded(len(kind))+padded(len(cookie)))
	copy(credentials, kind)
	copy(credentials[padded(len(kind)):], cookie)
	return append(header, credentials...), nil
}
