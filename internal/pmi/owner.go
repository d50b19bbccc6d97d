package pmi

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
)

// socketBelongsTo asks the kernel whether uid opened the other end of a loopback connection.
func socketBelongsTo(conn net.Conn, uid uint32) bool {
	ends := procAddress(conn.RemoteAddr()) + " " + procAddress(conn.LocalAddr())
	// The table is read in pieces and can skip a row when others come and go.
	for range 3 {
		if owner, found := socketOwner(ends); found {
			return owner == strconv.FormatUint(uint64(uid), 10)
		}
	}
	return false
}

func procAddress(addr net.Addr) string {
	tcp := addr.(*net.TCPAddr)
	return fmt.Sprintf("%08X:%04X", binary.NativeEndian.Uint32(tcp.IP.To4()), tcp.Port)
}

func socketOwner(ends string) (uid string, found bool) {
	table, err := os.Open("/proc/net/tcp")
	if err != nil {
		return "", false
	}
	defer table.Close()
	// Only an established socket counts: one that its owner has closed is listed as root's.
	established := ": " + ends + " 01 "
	for rows := bufio.NewScanner(table); rows.Scan(); {
		if _, rest, ok := strings.Cut(rows.Text(), established); ok {
			if columns := strings.Fields(rest); len(columns) > 3 {
				return columns[3], true
			}
		}
	}
	return "", false
}
