package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"

	"nodeagent/internal/plan"
	"nodeagent/internal/text/tree"
)

// Download writes a snapshot of this master's member.
func Download(ctx context.Context, to io.Writer) error {
	client, err := open()
	if err != nil {
		return err
	}
	defer client.Close()
	body, err := client.Stream(ctx, plan.ClientURL(plan.Loopback)+"/v3/maintenance/snapshot", tree.Tree{})
	if err != nil {
		return err
	}
	defer body.Close()
	return decodeSnapshot(to, body)
}

// decodeSnapshot reads the gateway's messages, of which the last is the checksum of the others.
func decodeSnapshot(to io.Writer, from io.Reader) error {
	sum, whole := sha256.New(), false
	for decoder := json.NewDecoder(from); ; {
		var message struct{ Result struct{ Blob []byte } }
		switch err := decoder.Decode(&message); {
		case errors.Is(err, io.EOF) && whole:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("etcd's snapshot does not end in its checksum")
		case err != nil:
			return err
		}
		blob := message.Result.Blob
		whole = bytes.Equal(blob, sum.Sum(nil))
		if _, err := io.MultiWriter(to, sum).Write(blob); err != nil {
			return err
		}
	}
}
