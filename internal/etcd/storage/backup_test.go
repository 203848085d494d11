package storage

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"nodeagent/internal/backups"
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

// databaseOf returns the database of a cluster, or for "?" a file that cannot be read.
func databaseOf(t *testing.T, cluster string) []byte {
	t.Helper()
	if cluster == "?" {
		return []byte("damaged")
	}
	file := t.TempDir() + "/db"
	db, err := bbolt.Open(file, 0o600, &bbolt.Options{NoSync: true})
	must(t, err)
	must(t, errors.Join(db.Update(func(tx *bbolt.Tx) error {
		return database.Put(tx, 1, "/registry/namespaces/kube-system", []byte(cluster))
	}), db.Close()))
	data, err := os.ReadFile(file)
	must(t, err)
	return data
}

func TestLocalRetention(t *testing.T) {
	// Each snapshot is written as DAY=CLUSTER, with a prefix if it is not m-regular. The new one is 5=own.
	for name, c := range map[string]struct{ before, kept string }{
		"within the limit":         {"1=own 2=own", "1 2 5"},
		"the oldest go":            {"1=own 2=own 3=own 4=own", "3 4 5"},
		"other clusters stay":      {"1=other 2=own 3=own 4=own 6=other", "1 3 4 5 6"},
		"unreadable ones go first": {"1=own 4=? 7=own", "1 5 7"},
		"then future ones":         {"1=own 2=own 7=own", "1 2 5"},
		"the new one always stays": {"6=own 7=own 8=own", "5 7 8"},
		"other hosts and occasions stay": {
			"n-regular-1=own m-before-change-1=own 2=own 3=own 4=own", "m-before-change-1 3 4 5 n-regular-1",
		},
	} {
		file := func(short string) string {
			prefix, day := short[:len(short)-1], short[len(short)-1:]
			return "/backups/" + cmp.Or(prefix, "m-regular-") + "2030010" + day + "T000000Z.db"
		}
		s := Store{Root: rootfs.FS(t.TempDir()), Data: "/data", Backups: "/backups", Kept: 3, Prefix: "/registry"}
		must(t, s.Root.WriteFile(s.member()+database.File, nil, 0o600))
		for entry := range strings.FieldsSeq(c.before) {
			short, cluster, _ := strings.Cut(entry, "=")
			must(t, s.Root.WriteFile(file(short), databaseOf(t, cluster), 0o600))
		}
		_, err := s.BackUp("m", backups.Regular, time.Date(2030, 1, 5, 0, 0, 0, 0, time.UTC), func(to io.Writer) error {
			_, err := to.Write(databaseOf(t, "own"))
			return err
		})
		got, listErr := s.Root.List(s.Backups, "*")
		var want []string
		for short := range strings.FieldsSeq(c.kept) {
			want = append(want, file(short))
		}
		if !slices.Equal(got, want) || errors.Join(err, listErr) != nil {
			t.Errorf("%s: kept %q, %v", name, got, errors.Join(err, listErr))
		}
	}
}

func TestLocalRetentionDeletesNothingForAnUnreadableSnapshot(t *testing.T) {
	s := Store{Root: rootfs.FS(t.TempDir()), Backups: "/backups", Kept: 2, Prefix: "/registry"}
	for i, name := range []string{"/backups/1.db", "/backups/2.db", "/backups/3.db"} {
		must(t, s.Root.WriteFile(name, databaseOf(t, "?"), 0o600))
		err := s.prune("*.db", name)
		if got, _ := s.Root.List(s.Backups, "*"); len(got) != i+1 || (err != nil) != (i+1 > s.Kept) {
			t.Errorf("after %s: kept %q, %v", name, got, err)
		}
	}
}

func TestAFailedBackupChangesNothing(t *testing.T) {
	s := Store{Root: rootfs.FS(t.TempDir()), Data: "/data", Backups: "/backups", Kept: 1, Prefix: "/registry"}
	const old = "/backups/m-regular-20200101T000000Z.db"
	must(t, s.Root.WriteFile(s.member()+database.File, nil, 0o600))
	must(t, s.Root.WriteFile(old, databaseOf(t, "own"), 0o600))
	_, err := s.BackUp("m", backups.Regular, time.Now(), func(io.Writer) error { return io.ErrUnexpectedEOF })
	got, _ := s.Root.List(s.Backups, "*")
	if !errors.Is(err, io.ErrUnexpectedEOF) || !slices.Equal(got, []string{old}) {
		t.Errorf("got %v, and the files %q", err, got)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
