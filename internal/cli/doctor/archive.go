package doctor

import (
	"context"
	"time"

	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/node/status"
	"nodeagent/internal/state/store"
)

// WriteBundle writes an archive for a bug report. It redacts the secrets of every stored generation, because a log may
// be older than the current generation.
func WriteBundle(
	ctx context.Context, root rootfs.FS, file, version string, diagnosis Diagnosis, view status.View,
) error {
	numbers, err := store.Generations(root)
	if err != nil {
		return err
	}
	var secrets []string
	for _, n := range numbers {
		if g, err := store.Generation(root, n); err == nil {
			secrets = append(secrets,
				settings.Resolve(settings.Input{Input: g.Input, Steps: g.Steps, Now: g.Time}).Secrets()...)
		}
	}
	reports := map[string]string{
		"version.txt": version, "doctor.txt": diagnosis.Text(), "status.txt": view.Text(time.Now()),
	}
	data, err := Bundle(ctx, root, reports, secrets)
	if err != nil {
		return err
	}
	return rootfs.FS("").WriteFile(file, data, 0o600)
}
