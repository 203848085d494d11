package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"

	clientv3 "go.etcd.io/etcd/client/v3"

	"nodeagent/internal/plan"
)

// Download writes a snapshot of this master's member.
func Download(ctx context.Context, to io.Writer) error {
	c, err := asMember()
	if err != nil {
		return err
	}
	return c.download(ctx, plan.ClientURL(plan.Loopback), to)
}

func (c connector) download(ctx context.Context, url string, to io.Writer) error {
	return c.call(ctx, url, func(client *clientv3.Client) error {
		snapshot, err := client.SnapshotWithVersion(ctx)
		if err != nil {
			return err
		}
		defer snapshot.Snapshot.Close()
		return copySnapshot(to, snapshot.Snapshot)
	})
}

// copySnapshot fails unless the stream ends in the checksum of what came before. etcd's client does not check that.
func copySnapshot(to io.Writer, from io.Reader) error {
	check := &trailingSum{sum: sha256.New()}
	if _, err := io.Copy(io.MultiWriter(to, check), from); err != nil {
		return err
	}
	if !bytes.Equal(check.tail, check.sum.Sum(nil)) {
		return errors.New("the snapshot is incomplete or damaged: it does not end in its checksum")
	}
	return nil
}

// trailingSum hashes all that is written to it, except for a tail as long as the hash.
type trailingSum struct {
	sum  hash.Hash
	tail []byte
}

func (t *trailingSum) Write(data []byte) (int, error) {
	t.tail = append(t.tail, data...)
	if body := len(t.tail) - t.sum.Size(); body > 0 {
		t.sum.Write(t.tail[:body])
		t.tail = append(t.tail[:0], t.tail[body:]...)
	}
	return len(data), nil
}
