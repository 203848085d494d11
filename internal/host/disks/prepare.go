package disks

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"

	"go.uber.org/zap"

	"nodeagent/internal/host/command"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/units"
)

// Preparer readies the disks of the running host.
type Preparer struct {
	Log     *zap.Logger
	Systemd *systemd.Manager
	// TrustNonzero lets a disk with no signature count as blank, whatever it reads as.
	TrustNonzero bool
	// Kept is a device that moves from VM to VM. Without a signature it may be damaged rather than new, so it is
	// checked further even under TrustNonzero.
	Kept string
}

// Task is one thing to do to a disk.
type Task struct {
	plan.Action
	Do func(context.Context) error
}

// Work is what a layout still needs: Prepare before the mount units are
// written, and Mount after.
type Work struct {
	// Layout lacks the optional volumes that cannot be used.
	Layout         Layout
	Prepare, Mount []Task
	// Skipped says why each of those was left out.
	Skipped []error
}

func task(do func(context.Context) error, format string, args ...any) Task {
	return Task{plan.Action{Step: step.Disks, What: fmt.Sprintf(format, args...)}, do}
}

// Survey finds what there is to do. It only reads.
func (p Preparer) Survey(ctx context.Context, layout Layout) (Work, error) {
	var work Work
	for _, v := range layout {
		if !v.isMounted() {
			tasks, err := p.survey(ctx, v)
			if err != nil && v.Optional {
				work.Skipped = append(work.Skipped, err)
				continue
			} else if err != nil {
				return work, err
			}
			work.Prepare = append(work.Prepare, tasks...)
			mount := func(ctx context.Context) error { return p.mount(ctx, v.Dir) }
			work.Mount = append(work.Mount, task(mount, "mount %s at %s", v.Device, v.Dir))
		}
		for _, dir := range v.Binds {
			if !v.isMounted() || !sameDevice(dir, v.Dir) {
				bind := func(ctx context.Context) error { return p.bind(ctx, v.source(dir), dir) }
				work.Mount = append(work.Mount, task(bind, "move %s to %s", dir, v.source(dir)))
			}
		}
		work.Layout = append(work.Layout, v)
	}
	return work, nil
}

func (p Preparer) survey(ctx context.Context, v Volume) ([]Task, error) {
	if _, exists := stat(v.Dir); exists && !sameDevice(v.Dir, path.Dir(v.Dir)) {
		return nil, fmt.Errorf("%s is for %s, but another disk is mounted there", v.Dir, v.Device)
	}
	format := task(func(ctx context.Context) error { return p.format(ctx, v.Device) },
		"format %s as ext4, if it is blank", v.Device)
	if _, exists := stat(v.Device); !exists && len(v.Members) > 0 {
		join, err := p.stripe(ctx, v)
		return []Task{join, format}, err
	} else if !exists {
		return []Task{format}, nil // the agent waits for the device before it runs the task
	}
	held, err := p.examine(ctx, v.Device)
	switch {
	case err != nil || (held.mountable && !rootfs.FS("").Exists(marker(v.Device))):
		return nil, err
	case held.kind != "" && !held.mountable:
		return nil, refusal(v.Device, held)
	}
	return []Task{format}, nil
}

func refusal(device string, held content) error {
	return fmt.Errorf("%s holds %s, so it is neither formatted nor mounted; "+
		"give a blank disk, or wipe this one yourself", device, held.kind)
}

// marker exists while a disk that was blank is being formatted. It lets the
// next boot finish after a power cut, which leaves data and no signature.
func marker(device string) string { return plan.StateDir + "/formatting-" + url.PathEscape(device) }

// examine returns the zero content only for a device that is provably blank.
func (p Preparer) examine(ctx context.Context, device string) (content, error) {
	held, err := signature(ctx, device)
	switch {
	case err != nil || held.kind != "" || rootfs.FS("").Exists(marker(device)):
		return held, err
	case p.TrustNonzero && device == p.Kept:
		return remains(device)
	case p.TrustNonzero:
		return held, nil
	}
	zero, err := edges(device)
	if !zero {
		held.kind = "data of no known kind (a new encrypted volume reads so: see FORMAT_NONZERO_DISKS)"
	}
	return held, err
}

// format examines the device again immediately before it formats it.
func (p Preparer) format(ctx context.Context, device string) error {
	const live = rootfs.FS("")
	held, err := p.examine(ctx, device)
	switch {
	case err != nil:
		return err
	case held.mountable: // a marker left by a power cut would allow formatting if the disk is later damaged
		return live.Remove(marker(device))
	case held.kind != "":
		return refusal(device, held)
	}
	if err := errors.Join(live.MkdirAll(plan.StateDir, 0o700), live.WriteFile(marker(device), nil, 0o600)); err != nil {
		return err
	}
	mkfs := []string{"-q", "-m", "0", "-E", "nodiscard", device}
	if _, err := command.Run(context.WithoutCancel(ctx), "mkfs.ext4", mkfs...); err != nil {
		return err
	}
	return live.Remove(marker(device))
}

// stripe returns the task that makes or assembles an array.
func (p Preparer) stripe(ctx context.Context, v Volume) (Task, error) {
	members := 0
	for _, device := range v.Members {
		held, err := p.examine(ctx, device)
		if err != nil {
			return Task{}, err
		}
		if held.kind == "linux_raid_member" {
			members++
		} else if held.kind != "" {
			return Task{}, refusal(device, held)
		}
	}
	args := []string{"--assemble", v.Device}
	if members == 0 {
		args = []string{
			"--create", v.Device, "--run", "--level=0", "--homehost=any",
			"--name=" + path.Base(v.Device), "--raid-devices=" + strconv.Itoa(len(v.Members)),
		}
	} else if members < len(v.Members) {
		return Task{}, errors.New("some local SSDs belong to an array and others are blank; wipe them all, or none")
	}
	return task(func(ctx context.Context) error {
		_, err := command.Run(context.WithoutCancel(ctx), "mdadm", append(args, v.Members...)...)
		return err
	}, "stripe %s as %s", strings.Join(v.Members, ", "), v.Device), nil
}

func (p Preparer) mount(ctx context.Context, dir string) error {
	name := units.MountName(dir)
	if err := p.Systemd.Start(ctx, name); err != nil {
		return err
	}
	s, err := p.Systemd.Settle(ctx, name)
	if err == nil && !s.Running() {
		err = fmt.Errorf("mounting %s: %s", dir, systemd.LastError(ctx, name))
	}
	return err
}

// bind mounts source over dir. The first time, it copies dir's contents, such as pulled images, to source.
func (p Preparer) bind(ctx context.Context, source, dir string) error {
	if sameDevice(dir, source) { // systemd has mounted it along with the disk
		return nil
	}
	for _, user := range []string{plan.Kubelet, plan.Containerd} {
		if err := p.Systemd.Stop(ctx, user); err != nil {
			return err
		}
	}
	if _, exists := stat(source); !exists {
		partial := source + ".partial"
		if err := errors.Join(os.RemoveAll(partial), os.MkdirAll(dir, 0o755)); err != nil {
			return err
		}
		if _, err := command.Run(ctx, "cp", "--archive", dir, partial); err != nil {
			return err
		}
		if _, err := command.Run(ctx, "sync", "--file-system", partial); err != nil {
			return err
		}
		if err := os.Rename(partial, source); err != nil {
			return err
		}
	}
	return p.mount(ctx, dir)
}
