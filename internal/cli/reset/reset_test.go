package reset_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/cli/reset"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/logging"
	"nodeagent/internal/node/inventory"
	"nodeagent/internal/node/recovery"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
)

type units struct{}

func (units) Stop(context.Context, string) error       { return nil }
func (units) Reload(context.Context) error             { return nil }
func (units) Refresh(context.Context, ...string) error { return nil }

func TestEtcdsDataGoesOnlyWhenAskedAndSnapshotsNever(t *testing.T) {
	home := master.HomeOn(false)
	data, snapshot := home.Data+"/member/snap/db", home.Backups+"/m-regular-20270101T000000Z.db"
	for _, deleteData := range []bool{false, true} {
		root, log := rootfs.FS(t.TempDir()), zap.NewNop()
		err := store.Save(root, state.New())
		for _, path := range []string{data, snapshot, home.VersionFile()} {
			err = errors.Join(err, root.WriteFile(path, []byte("x"), 0o600))
		}
		inv := inventory.New(root, false, time.Now, nil, nil)
		kept, resetErr := reset.Host{
			Log: log, Root: root, Inventory: inv, States: recovery.New(log, logging.NewOnce(log), root, units{}, inv),
		}.Reset(t.Context(), deleteData)
		if err := errors.Join(err, resetErr); err != nil {
			t.Fatal(err)
		}
		for path, want := range map[string]bool{data: !deleteData, home.VersionFile(): !deleteData, snapshot: true,
			state.Path: false} {
			if root.Exists(path) != want {
				t.Errorf("with deleteData %t, %s exists: %t", deleteData, path, !want)
			}
		}
		if slices.Contains(kept, home.Data) == deleteData {
			t.Errorf("with deleteData %t, it reports that it kept %v", deleteData, kept)
		}
	}
}
