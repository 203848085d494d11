package etcd

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"nodeagent/internal/plan"
	"nodeagent/internal/render/master"
	"nodeagent/internal/sys/rootfs"
	"nodeagent/internal/text/tree"
)

// Occasion is why a snapshot is taken. Each has its own count, so that a few
// hours do not push out the one from before an upgrade.
type Occasion string

// The occasions.
const (
	Regular      Occasion = "regular"
	BeforeChange Occasion = "before-change"
)

// Backups says what is backed up, and where to.
type Backups struct {
	Data, Dir string
	Kept      int
}

const live = rootfs.FS("")

// Take writes a snapshot, removes the oldest, and returns the new one's path.
// Of an etcd that is not serving it copies the database.
func (b Backups) Take(ctx context.Context, host string, occasion Occasion, serving bool) (string, error) {
	unfinished := "." + host + "-*.db?*" // what a power cut left
	if err := errors.Join(live.MkdirAll(b.Dir, 0o700), b.prune(unfinished, 0)); err != nil {
		return "", err
	}
	if err := b.checkRoom(); err != nil {
		return "", err
	}
	prefix := fmt.Sprintf("%s-%s-", host, occasion)
	name := path.Join(b.Dir, prefix+time.Now().UTC().Format("20060102T150405Z")+".db")
	file, err := renameio.NewPendingFile(name, renameio.WithTempDir(b.Dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return "", err
	}
	defer file.Cleanup() //nolint:errcheck // it only tidies up after another error
	if serving {
		err = download(ctx, file)
	} else {
		err = b.copyDatabase(file)
	}
	if err == nil {
		err = errors.Join(file.CloseAtomicallyReplace(), rootfs.Sync(b.Dir))
	}
	if err != nil {
		return "", err
	}
	return name, b.prune(prefix+"2*Z.db", b.Kept)
}

func (b Backups) database() string { return b.Data + "/member/snap/db" }

// checkRoom leaves etcd room to grow, as the two often share a disk.
func (b Backups) checkRoom() error {
	var disk syscall.Statfs_t
	info, err := os.Stat(b.database())
	if err := errors.Join(err, syscall.Statfs(b.Dir, &disk)); err != nil {
		return err
	}
	if free, needed := int64(disk.Bavail)*disk.Bsize, 2*info.Size(); free < needed {
		return fmt.Errorf("%s has %d KiB free, and a snapshot needs %d; make room, or set ETCD_BACKUP_DIR", b.Dir,
			free>>10, needed>>10)
	}
	return nil
}

func (b Backups) prune(pattern string, keep int) error {
	names, err := live.List(b.Dir, pattern)
	for _, name := range names[:max(len(names)-keep, 0)] {
		err = errors.Join(err, live.Remove(name))
	}
	return err
}

// copyDatabase adds the checksum that a restore expects.
func (b Backups) copyDatabase(to io.Writer) error {
	db, err := os.Open(b.database())
	if err != nil {
		return err
	}
	defer db.Close()
	sum := sha256.New()
	if _, err := io.Copy(io.MultiWriter(to, sum), db); err != nil {
		return err
	}
	_, err = to.Write(sum.Sum(nil))
	return err
}

func download(ctx context.Context, to io.Writer) error {
	client, err := open()
	if err != nil {
		return err
	}
	defer client.Close()
	body, err := client.Stream(ctx, master.ClientURL(plan.Loopback)+"/v3/maintenance/snapshot", tree.Tree{})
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
