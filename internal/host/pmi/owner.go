package pmi

import (
	"encoding/binary"
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// socketID is the kernel's inet_diag_sockid. Ports are in network order.
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// socketQuery is a netlink message with an inet_diag_req_v2.
type socketQuery struct {
	Header                      unix.NlMsghdr
	Family, Protocol, Extras, _ uint8
	States                      uint32
	ID                          socketID
}

// socketReport is the start of an inet_diag_msg.
type socketReport struct {
	Family, State, _, _ uint8
	ID                  socketID
	_                   [3]uint32
	UID                 uint32
}

// belongsTo asks the kernel whether uid opened the other end of a loopback connection.
func belongsTo(conn net.Conn, uid uint32) bool {
	report, err := findSocket(conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr))
	// A socket that its owner has closed is reported as root's, and a listener stands in for one that is gone.
	return err == nil && report.State == unix.BPF_TCP_ESTABLISHED && report.UID == uid
}

// findSocket looks up one TCP socket over IPv4, through sock_diag(7).
func findSocket(local, remote *net.TCPAddr) (report socketReport, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return report, os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	const anyCookie = ^uint32(0)
	query := socketQuery{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: [2]uint32{anyCookie, anyCookie}}}
	query.Header = unix.NlMsghdr{Len: uint32(binary.Size(query)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(query.ID.LocalPort[:], uint16(local.Port))
	binary.BigEndian.PutUint16(query.ID.RemotePort[:], uint16(remote.Port))
	copy(query.ID.Local[:], local.IP.To4())
	copy(query.ID.Remote[:], remote.IP.To4())
	request, _ := binary.Append(nil, binary.NativeEndian, query) // its size is fixed
	if _, err := unix.Write(fd, request); err != nil {
		return report, os.NewSyscallError("write", err)
	}
	// The kernel answers within the write.
	answer := make([]byte, 1024)
	n, err := unix.Read(fd, answer)
	if err != nil {
		return report, os.NewSyscallError("read", err)
	}
	messages, err := syscall.ParseNetlinkMessage(answer[:n])
	if err != nil || len(messages) == 0 || messages[0].Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return report, errors.New("the kernel reports no such socket")
	}
	_, err = binary.Decode(messages[0].Data, binary.NativeEndian, &report)
	return report, err
}
