package etcd

import (
	"errors"
	"io"
	"os"
	"testing"
	"time"

	"nodeagent/internal/etcd/database"
	"nodeagent/internal/host/rootfs"
)

func TestABackupRemovesOnlyWhatNobodyIsWriting(t *testing.T) {
	s := Store{Root: rootfs.FS(t.TempDir()), Data: "/data", Backups: "/backups", Kept: 5}
	const left = "/backups/.m-regular-2020.db123"
	now := time.Now()
	err := errors.Join(s.Root.WriteFile(s.member()+database.File, nil, 0o600), s.Root.WriteFile(left, nil, 0o600),
		os.Chtimes(string(s.Root)+left, now, now.Add(-time.Hour)))
	if err != nil {
		t.Fatal(err)
	}
	_, err = s.BackUp("m", "before-change", now, func(io.Writer) error {
		_, err := s.BackUp("m", "regular", now, func(io.Writer) error { return nil })
		return err
	})
	if err != nil || s.Root.Exists(left) {
		t.Errorf("two backups at once ended with %v, and the old file is there: %v", err, s.Root.Exists(left))
	}
}
