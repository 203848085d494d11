package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// With the client's defaults, each call would end in the context's error.
func TestARefusedConnectionIsNotRetried(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), requestTimeout)
	defer cancel()
	var c connector
	url := "http://" + freeAddress(t)
	_, statusErr := c.status(ctx, url)
	_, addErr := c.addLearner(ctx, url, "a", url)
	for i, err := range []error{
		statusErr, addErr, c.download(ctx, url, io.Discard), c.disarm(ctx, url), c.defragment(ctx, Status{URL: url}),
		c.each(ctx, url, "/registry", []string{"/"}, nil),
	} {
		if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "connection refused") {
			t.Errorf("call %d: got %v", i, err)
		}
	}
}

func TestOnlyAWholeSnapshotIsAccepted(t *testing.T) {
	sum := sha256.Sum256([]byte("database"))
	whole := "database" + string(sum[:])
	for _, from := range []io.Reader{strings.NewReader(whole), iotest.OneByteReader(strings.NewReader(whole))} {
		var out bytes.Buffer
		if err := copySnapshot(&out, from); err != nil || out.String() != whole {
			t.Errorf("got %q, %v", &out, err)
		}
	}
	for _, broken := range []string{"", "database", whole[:len(whole)-1], whole[1:], whole + "x"} {
		if copySnapshot(io.Discard, strings.NewReader(broken)) == nil {
			t.Errorf("%q was accepted", broken)
		}
	}
}
