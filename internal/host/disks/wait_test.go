package disks_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/host/disks"
	"nodeagent/internal/host/rootfs"
)

func TestAVolumeIsAskedForUntilItIsThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, refused, granted := time.Now(), 0, 0
		w := disks.Wait{Root: rootfs.FS(t.TempDir()), Log: zap.NewNop(), Device: "/dev/disk/by-id/kept"}
		w.Attach = func(context.Context) error {
			if time.Since(start) < time.Minute {
				refused++
				return errors.New("VolumeInUse")
			}
			granted++
			if granted == 1 { // the cloud agrees, and then fails to
				return nil
			}
			return w.Root.WriteFile(w.Device, nil, 0o600)
		}
		brief, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		if err := w.Run(brief); err == nil || !strings.Contains(err.Error(), "does not attach it: VolumeInUse") {
			t.Fatalf("the wait ends with %v", err)
		}
		if err := w.Run(t.Context()); err != nil || refused > 13 || granted != 2 || time.Since(start) < 2*time.Minute {
			t.Errorf("%v after %s, %d refusals and %d consents", err, time.Since(start), refused, granted)
		}
	})
}
