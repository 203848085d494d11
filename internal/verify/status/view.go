package status

import (
	"context"
	"errors"
	"path"
	"time"

	"nodeagent/internal/pki"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/rootfs"
	"nodeagent/internal/sys/systemd"
	"nodeagent/internal/verify/health"
)

// View is the state of the host now. Its JSON is what status --json prints.
type View struct {
	Healthy bool `json:"healthy"`
	// Fault says why it is not.
	Fault      string `json:"fault,omitempty"`
	Role       string `json:"role,omitempty"`
	Name       string `json:"name,omitempty"`
	Kubernetes string `json:"kubernetes,omitempty"`
	Generation int    `json:"generation"`
	Paused     bool   `json:"paused"`
	// Held says why the document in metadata is not the one in use.
	Held string `json:"held,omitempty"`
	Record
	Node         string        `json:"node,omitempty"`
	Units        []Unit        `json:"units"`
	Certificates []Certificate `json:"certificates"`
}

// Unit is how one unit is doing.
type Unit struct {
	Name     string `json:"name"`
	State    string `json:"state"`
	Healthy  bool   `json:"healthy"`
	Restarts int    `json:"restarts"`
}

// Certificate is one that the host depends on.
type Certificate struct {
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
}

// Collect looks at the host. Under --root, healthy means that a generation was written.
func Collect(ctx context.Context, root rootfs.FS, manager *systemd.Manager) (View, error) {
	st, err := state.Load(root)
	if err != nil && !errors.Is(err, state.ErrCorrupt) {
		return View{}, err
	}
	v := View{
		Record: Read(root), Generation: st.Current, Paused: root.Exists(state.PausedPath),
		Name: st.Node.Name, Kubernetes: st.Node.Version, Units: []Unit{}, Certificates: certificates(root),
	}
	if st.Rejected != nil {
		v.Held = st.Rejected.String()
	}
	switch {
	case err != nil:
	case st.Current == 0:
		err = errors.New("no generation has been applied")
	default:
		v.Role = map[bool]string{true: "master", false: "node"}[st.Node.Master]
		if root.Live() {
			err = v.check(ctx, &health.Checker{Subject: st.Node.Subject, Systemd: manager})
		}
	}
	if v.Healthy = err == nil; err != nil {
		v.Fault = err.Error()
	} else if v.State == NotBooted { // systemd has brought the units back, and no agent has run since
		v.State = Ready
	}
	return v, nil
}

func (v *View) check(ctx context.Context, checker *health.Checker) error {
	defer checker.Close()
	report, err := checker.Check(ctx, checker.Healthy())
	if err != nil {
		return err
	}
	v.Node = report.Node.String()
	for _, u := range report.Units {
		v.Units = append(v.Units, Unit{u.Name, u.State, u.Fault == nil, u.Restarts})
	}
	return report.Lacks(checker.Healthy())
}

func certificates(root rootfs.FS) []Certificate {
	all := []Certificate{}
	paths, _ := root.List(plan.PKIDir, "*.crt") // what cannot be read is not listed
	for _, name := range append(paths, plan.KubeletClientCert) {
		data, _ := root.ReadFile(name)
		if expires, ok := pki.FirstExpiry(data); ok {
			all = append(all, Certificate{path.Base(name), expires})
		}
	}
	return all
}
