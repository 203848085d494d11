package agent

import (
	"context"
	"time"

	"nodeagent/internal/cli/doctor"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/state/store"
)

// WriteBundle writes an archive for a bug report. The secrets of every stored
// generation are blanked in it, since a log may be older than the current one.
func (a *Agent) WriteBundle(ctx context.Context, file, version string, diagnosis doctor.Diagnosis) error {
	view, err := a.View(ctx)
	if err != nil {
		return err
	}
	numbers, err := store.Generations(a.Root)
	if err != nil {
		return err
	}
	var secrets []string
	for _, n := range numbers {
		if g, err := store.Generation(a.Root, n); err == nil {
			secrets = append(secrets,
				settings.Resolve(settings.Input{Input: g.Input, Steps: g.Steps, Now: g.Time}).Secrets()...)
		}
	}
	reports := map[string]string{
		"version.txt": version, "doctor.txt": diagnosis.Text(), "status.txt": view.Text(time.Now()),
	}
	data, err := doctor.Bundle(ctx, a.Root, reports, secrets)
	if err != nil {
		return err
	}
	return rootfs.FS("").WriteFile(file, data, 0o600)
}
