package lab

import (
	"net"
	"net/netip"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
)

// Resolve has the switch's name server answer with an IPv4 address for some names, separated by spaces.
func (l *Lab) Resolve(names, address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name := range strings.FieldsSeq(strings.ToLower(names)) {
		l.names[name+"."] = netip.MustParseAddr(address)
	}
}

// serveDNS answers queries until conn is closed. A name that Resolve was not given does not exist.
func (l *Lab) serveDNS(conn net.PacketConn) {
	buffer := make([]byte, 4096)
	for {
		n, client, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		var query dnsmessage.Message
		if query.Unpack(buffer[:n]) != nil || len(query.Questions) != 1 {
			continue
		}
		if reply, err := l.answer(query).Pack(); err == nil {
			_, _ = conn.WriteTo(reply, client) // the client asks again
		}
	}
}

func (l *Lab) answer(query dnsmessage.Message) *dnsmessage.Message {
	question := query.Questions[0]
	l.mu.Lock()
	address, known := l.names[strings.ToLower(question.Name.String())]
	l.mu.Unlock()
	reply := &dnsmessage.Message{
		Header: dnsmessage.Header{
			ID: query.ID, Response: true, RecursionDesired: query.RecursionDesired, RecursionAvailable: true,
		},
		Questions: query.Questions,
	}
	switch {
	case !known:
		reply.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	return reply
}
