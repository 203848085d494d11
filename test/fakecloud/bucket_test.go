package fakecloud

import (
	"fmt"
	"net/http"
	"testing"
)

func TestOnlyTheLastPartMayBeSmall(t *testing.T) {
	u := upload{parts: map[int][]byte{1: make([]byte, 5<<20-1), 2: make([]byte, 5<<20), 3: {1}}}
	for numbers, want := range map[[2]int]string{
		{2, 3}: "", {1, 3}: "EntityTooSmall", {2, 1}: "InvalidPartOrder", {2, 4}: "InvalidPart",
	} {
		request := "<CompleteMultipartUpload>"
		for _, n := range numbers {
			request += fmt.Sprintf("<Part><PartNumber>%d</PartNumber><ETag>%s</ETag></Part>", n, etagOf(u.parts[n]))
		}
		if _, code := u.assemble([]byte(request+"</CompleteMultipartUpload>"), ""); code != want {
			t.Errorf("%v: got %q", numbers, code)
		}
	}
}

func TestResumableRanges(t *testing.T) {
	for _, c := range []struct {
		first, size int
		total       string
		valid       bool
	}{{0, 256 << 10, "*", true}, {0, 1000, "*", false}, {0, 1000, "1000", true}, {0, 1000, "999", false},
		{256 << 10, 256 << 10, "*", false}} {
		valid := new(upload).add(fmt.Sprint(c.first), fmt.Sprint(c.first+c.size-1), c.total, make([]byte, c.size))
		if valid != c.valid {
			t.Errorf("%+v: got %t", c, valid)
		}
	}
}

func TestChunkedBodies(t *testing.T) {
	r := &http.Request{Header: http.Header{
		"Content-Encoding": {"aws-chunked"}, "X-Amz-Trailer": {"x-amz-checksum-crc32"},
		"X-Amz-Decoded-Content-Length": {"4"},
	}}
	const end = "0\r\nx-amz-checksum-crc32:sum\r\n\r\n"
	for body, valid := range map[string]bool{
		"3\r\npea\r\n1\r\nr\r\n" + end: true, "3\r\npea\r\n" + end: false,
		"4\r\npear\r\n0\r\n\r\n": false, "pear": false,
	} {
		if data, crc, ok := decodeChunked(r, []byte(body)); ok != valid || (ok && string(data)+crc != "pearsum") {
			t.Errorf("%q: got %q, %q, %t", body, data, crc, ok)
		}
	}
}
