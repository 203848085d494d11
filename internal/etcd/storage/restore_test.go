package storage

import (
	"errors"
	"io"
	"reflect"
	"slices"
	"testing"
	"time"

	"nodeagent/internal/backups"
	"nodeagent/internal/etcd/database"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/policy"
)

func storeWithData(t *testing.T) Store {
	t.Helper()
	s := Store{Root: rootfs.FS(t.TempDir()), Data: "/data", Keys: "/keys", Backups: "/backups", Prefix: "/registry"}
	must(t, s.Root.WriteFile(s.member()+database.File, databaseOf(t, "old"), 0o600))
	return s
}

func TestAFailedUnpackStagesNothing(t *testing.T) {
	s := storeWithData(t)
	err := s.Stage(StagedRestore{Snapshot: "1"}, "/snapshot", nil, func(_, dir string) error {
		return errors.Join(rootfs.FS("").WriteFile(dir+"/member/half", nil, 0o600), io.ErrShortWrite)
	})
	_, staged := s.Restoring()
	left, _ := s.Root.List(s.Data, "*")
	if !errors.Is(err, io.ErrShortWrite) || staged || !slices.Equal(left, []string{s.member()}) {
		t.Errorf("got %v, staged: %v, with %q", err, staged, left)
	}
}

func TestARestoreRecordsItsRequestAndKeepsTheOldData(t *testing.T) {
	s, want := storeWithData(t), StagedRestore{Request: "/asked", Snapshot: "1"}
	old, err := s.Read(s.Data)
	must(t, err)
	must(t, s.Stage(want, "/snapshot", []string{"earlier"}, func(_, dir string) error {
		return rootfs.FS("").WriteFile(dir+"/member"+database.File, databaseOf(t, "new"), 0o600)
	}))
	if got, ok := s.Restoring(); !reflect.DeepEqual(got, want) || !ok {
		t.Errorf("staged %v, %v", got, ok)
	}
	kept, err := s.MoveDataAside(time.Now())
	must(t, errors.Join(err, s.InstallRestored()))
	if _, ok := s.Restoring(); ok {
		t.Error("a run after a power cut would move the restored data aside")
	}
	now, nowErr := s.Read(s.Data)
	before, beforeErr := s.Read(kept)
	must(t, errors.Join(nowErr, beforeErr))
	if now.Cluster == old.Cluster || before.Cluster != old.Cluster ||
		!slices.Equal(now.Restores, []string{backups.RestoreMark("/asked"), "earlier"}) {
		t.Errorf("the data is %+v, and the kept data %+v", now, before)
	}
	if marks, err := s.restoresIn(s.member() + database.File); err != nil || !slices.Equal(marks, now.Restores) {
		t.Errorf("the quick way finds the restores %v, %v", marks, err)
	}
}

func TestIgnoredCopiesAreNotListedButStay(t *testing.T) {
	s := storeWithData(t)
	for name, cluster := range map[string]string{"own": "old", "other": "other", "damaged": "?"} {
		must(t, s.Root.WriteFile("/backups/"+name+".db", databaseOf(t, cluster), 0o600))
	}
	own, err := s.Read(s.Data)
	must(t, errors.Join(err, s.Ignore(func(c policy.Contents) bool { return c.Cluster == own.Cluster })))
	got, err := s.Copies()
	if !slices.Equal(got, []string{"/backups/other.db"}) || err != nil || !s.Root.Exists("/backups/own.db") {
		t.Errorf("got %q, %v", got, err)
	}
}
