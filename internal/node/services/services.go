// Package services is the service manager. It starts, restarts and stops the units of a plan, and prepares what they
// need from the machine: kernel modules, sysctls, firewall rules and container images. The converge loop decides
// the order.
package services

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/host/systemd"
	"nodeagent/internal/logging"
	"nodeagent/internal/node/action"
	"nodeagent/internal/node/health"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

// Units is systemd. Start and Restart only queue a job, and Stop waits.
type Units interface {
	States(ctx context.Context, names ...string) ([]systemd.State, error)
	Started(ctx context.Context, name string) (time.Time, error)
	Exit(ctx context.Context, name string) (result string, status int)
	Outdated(ctx context.Context, name string) bool

	Start(ctx context.Context, name string) error
	Restart(ctx context.Context, name string) error
	Stop(ctx context.Context, name string) error
	Reload(ctx context.Context) error
}

// Host is the kernel and the container runtime.
type Host interface {
	Sysctl(name string) string
	PrepareKernel(ctx context.Context, modules []string, sysctls map[string]string) []error
	// HasFirewall reports whether the kernel has the agent's table, and FirewallDiffers whether that table differs
	// from what a rules file would load.
	HasFirewall() (bool, error)
	FirewallDiffers(ctx context.Context, nft string, file []byte) (bool, error)
	LoadFirewall(ctx context.Context, nft string) error
	DropFirewall() error
	// LacksImage returns false if containerd does not answer.
	LacksImage(ctx context.Context, tools plan.Tools, name string) bool
	ImportImage(ctx context.Context, tools plan.Tools, archive string) error
}

// Restarts is the converge loop's list of units that still have to be started or restarted.
type Restarts interface {
	Pending(unit string) bool
	Done(unit string)
}

// Manager manages one host's services.
type Manager struct {
	log   *zap.Logger
	once  *logging.Once
	root  rootfs.FS
	live  bool
	units Units
	host  Host
}

// New returns a service manager. live is false under --root.
func New(log *zap.Logger, once *logging.Once, root rootfs.FS, live bool, units Units, host Host) *Manager {
	return &Manager{log: log, once: once, root: root, live: live, units: units, host: host}
}

// State returns what systemd says of one unit.
func (m *Manager) State(ctx context.Context, name string) (systemd.State, error) {
	states, err := m.units.States(ctx, name)
	if err != nil {
		return systemd.State{}, err
	}
	return states[0], nil
}

// Starter brings up the units of one plan.
type Starter struct {
	manager  *Manager
	plan     *plan.Plan
	restarts Restarts
	health   health.Source
	// goal is the health to reach. observe sees each health report on the way, and may end a wait with an error.
	goal    state.Goal
	observe func(health.Report) error
	// refused is true once the API server has been unreachable, and kicked once kickKubelet has acted on that.
	refused, kicked bool
}

// Starter returns a starter whose waits aim at goal. observe is nil unless a change is being verified.
func (m *Manager) Starter(
	p *plan.Plan, restarts Restarts, source health.Source, goal state.Goal, observe func(health.Report) error,
) *Starter {
	return &Starter{manager: m, plan: p, restarts: restarts, health: source, goal: goal, observe: observe}
}

// Goal returns the health that the starter aims at.
func (s *Starter) Goal() state.Goal { return s.goal }

// StopRemoved returns the actions that stop those of some units which are no longer in the plan.
func (s *Starter) StopRemoved(units []string) []action.Action {
	var actions []action.Action
	for _, name := range units {
		if slices.Contains(s.plan.UnitNames(), name) {
			continue
		}
		actions = append(actions, action.Change("stop "+name, func(ctx context.Context) error {
			if err := s.manager.units.Stop(ctx, name); err != nil {
				return err
			}
			s.restarts.Done(name)
			return nil
		}))
	}
	return actions
}

// Start returns the actions that queue the start of a stage's units, in the order of the plan.
func (s *Starter) Start(stage plan.Stage) []action.Action {
	var actions []action.Action
	for _, u := range s.plan.Units {
		if u.Stage == stage {
			actions = append(actions, s.startUnit(u.Name))
		}
	}
	return actions
}

func (s *Starter) startUnit(name string) action.Action {
	// Static pods need no master, so the kubelet starts even if the wait for a master has used up the time.
	detach := func(ctx context.Context) context.Context {
		if name == plan.Kubelet {
			return context.WithoutCancel(ctx)
		}
		return ctx
	}
	var stopped bool
	describe := func(ctx context.Context) (string, error) {
		unit, err := s.manager.State(detach(ctx), name)
		stopped = unit.Stopped()
		switch {
		case stopped:
			return "start " + name, err
		case !s.restarts.Pending(name):
			return "", err
		case unit.Active == "":
			return "start or restart " + name, err
		}
		return "restart " + name, err
	}
	return action.If(describe, func(ctx context.Context) error { return s.start(detach(ctx), name, stopped) })
}

func (s *Starter) start(ctx context.Context, name string, stopped bool) error {
	units := s.manager.units
	// The API server takes a minute to stop once etcd is gone, so it stops first.
	if name == plan.Etcd && s.restarts.Pending(name) && s.restarts.Pending(plan.APIServer) {
		if err := units.Stop(ctx, plan.APIServer); err != nil {
			return err
		}
	}
	verb, queue := "restarting ", units.Restart
	if stopped {
		verb, queue = "starting ", units.Start
	}
	s.manager.log.Info(verb+name, zap.String("unit", name))
	if err := queue(ctx, name); err != nil {
		return err
	}
	s.restarts.Done(name)
	return nil
}
