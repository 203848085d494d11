package machine

import (
	"encoding/binary"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// attribute returns one that holds a name.
func attribute(kind uint16, name string) []byte {
	order := binary.NativeEndian
	size := unix.SizeofNlAttr + len(name) + 1
	return slices.Concat(order.AppendUint16(order.AppendUint16(nil, uint16(size)), kind), []byte(name),
		make([]byte, 1+(-size&3)))
}

// askKernel sends one request over netlink, and counts the answers.
func askKernel(protocol int, kind, flags uint16, body []byte) (answers int, err error) {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, protocol)
	if err != nil {
		return 0, err
	}
	defer unix.Close(socket)
	header, _ := binary.Append(nil, binary.NativeEndian, unix.NlMsghdr{ // its size is fixed
		Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: unix.NLM_F_REQUEST | flags,
	})
	kernel := &unix.SockaddrNetlink{Family: unix.AF_NETLINK}
	if err := unix.Sendto(socket, append(header, body...), 0, kernel); err != nil {
		return 0, err
	}
	for buffer := make([]byte, 8<<10); ; {
		n, _, err := unix.Recvfrom(socket, buffer, 0)
		if err != nil {
			return 0, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return 0, err
		}
		for _, m := range messages {
			if m.Header.Type != unix.NLMSG_DONE && m.Header.Type != unix.NLMSG_ERROR {
				answers++
				continue
			}
			if code := -binary.NativeEndian.Uint32(m.Data); code != 0 {
				return 0, unix.Errno(code)
			}
			return answers, nil
		}
	}
}
