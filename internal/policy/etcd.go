package policy

import (
	"fmt"
	"slices"

	"nodeagent/internal/plan"
)

// EtcdRelease is a version 3.Minor.Patch. The zero one is unknown.
type EtcdRelease struct{ Minor, Patch int }

// ParseEtcdRelease reads 3.5.37.
func ParseEtcdRelease(text string) (r EtcdRelease) {
	_, _ = fmt.Sscanf(text, "3.%d.%d", &r.Minor, &r.Patch) // anything else is unknown
	return r
}

func (r EtcdRelease) String() string { return fmt.Sprintf("3.%d.%d", r.Minor, r.Patch) }

// Serves reports whether a release may open data of a minor version. etcd 3.7 does open that of 3.4, and damages it.
func (r EtcdRelease) Serves(data int) bool { return r.Minor == data || r.Minor == data+1 }

// leastToLeave is the patch that every member must have run before the next minor version, by etcd's upgrade guides.
var leastToLeave = map[int]int{5: 26, 6: 11}

// EtcdProgram is one that the image has.
type EtcdProgram struct {
	Path string
	EtcdRelease
}

// Etcd is what the choice of a master's etcd follows from.
type Etcd struct {
	// Programs are the image's steps, and last the one that it has under the name etcd, which is where they lead.
	Programs []EtcdProgram
	// InUse is the path that etcd's unit names, if there is data.
	InUse string
	// Data is the minor version of the data, or of the cluster that a blank master is to join, or 0.
	Data int
	// Members are the releases that the members with data run. It is nil unless all of them answer.
	Members []EtcdRelease
	// Hold keeps to the minor version in use, so that a step is a change of its own.
	Hold bool
}

// of returns the newest program of a minor version, or a zero one.
func (e Etcd) of(minor int) (best EtcdProgram) {
	for _, p := range e.Programs {
		if p.Minor == minor && (best.Path == "" || p.Patch > best.Patch) {
			best = p
		}
	}
	return best
}

// Goal returns the release that the steps lead to.
func (e Etcd) Goal() EtcdRelease {
	if len(e.Programs) == 0 {
		return EtcdRelease{}
	}
	return e.Programs[len(e.Programs)-1].EtcdRelease
}

func (e Etcd) inUse() EtcdProgram {
	if i := slices.IndexFunc(e.Programs, func(p EtcdProgram) bool { return p.Path == e.InUse }); i >= 0 {
		return e.Programs[i]
	}
	return EtcdProgram{}
}

// mayLeave reports whether the members are known to be ready for the next minor version.
func (e Etcd) mayLeave() bool {
	tooOld := func(r EtcdRelease) bool { return r.Minor == e.Data && r.Patch < leastToLeave[e.Data] }
	return e.Members != nil && !slices.ContainsFunc(e.Members, tooOld)
}

// Choose returns the program to run. etcd moves one minor version at a time, and
// only once every member has made the last step. With an error there is none that is known to be safe.
func (e Etcd) Choose() (EtcdProgram, error) {
	inUse, same, next := e.inUse(), e.of(e.Data), e.of(e.Data+1)
	movesOn := next.Path != "" && e.Goal().Minor > e.Data && e.mayLeave() && !e.Hold
	switch {
	case e.Data == 0 && inUse.Path != "":
		return e.of(inUse.Minor), nil
	case e.Data == 0:
		return e.of(e.Goal().Minor), nil
	case inUse.Minor == e.Data+1, inUse.Minor == e.Data && movesOn:
		return next, nil
	case same.Path != "":
		return same, nil
	case next.Path != "" && (leastToLeave[e.Data] == 0 || e.mayLeave()):
		return next, nil
	case next.Path != "":
		return next, fmt.Errorf("etcd's data is of 3.%d, and %s may follow only 3.%[1]d.%[3]d or later; %s; if the "+
			"data has run under such a release, %s", e.Data, next, leastToLeave[e.Data], bakeStep(e.Data), ToForce)
	}
	return EtcdProgram{}, CheckEtcd(e.Goal(), e.Data)
}

// CheckEtcd says why a release must not start on data, and what to do, or is nil.
func CheckEtcd(r EtcdRelease, data int) error {
	switch {
	case data == 0 || r.Serves(data):
		return nil
	case r.Minor < data:
		return fmt.Errorf("etcd's data is of 3.%d, and %s cannot go back to it; use an image that has etcd 3.%[1]d, "+
			"or restore a snapshot from before the upgrade", data, r)
	}
	return fmt.Errorf("etcd's data is of 3.%d, and %s would damage it, as etcd moves one minor version at a time; %s",
		data, r, bakeStep(data+1))
}

func bakeStep(minor int) string {
	return fmt.Sprintf("bake the latest 3.%d into the image as %s/3.%[1]d/etcd, as the provisioning script does",
		minor, plan.EtcdSteps)
}

// Fit returns the programs that may go on running, or nil if that cannot be told.
func (e Etcd) Fit() (paths []string) {
	chosen, _ := e.Choose() // then none is
	for _, p := range e.Programs {
		if e.Data != 0 && p.Serves(e.Data) && (p.Minor <= chosen.Minor || p.Path == e.InUse) {
			paths = append(paths, p.Path)
		}
	}
	return paths
}

// checkEtcd keeps etcd from data that it would damage. Only a doubt about the patch can be overruled.
func (s Situation) checkEtcd() error {
	program, err := s.Data.Etcd.Choose()
	if s.restoring() || s.startsAfresh() || (program.Path != "" && s.Forced()) {
		return nil
	}
	return err
}

// migrates reports whether the target's etcd is of a later minor version than the data.
func (s Situation) migrates() bool {
	e := s.Data.Etcd
	e.InUse = s.Target.Plan.Unit(plan.Etcd).Program
	return e.Data != 0 && e.inUse().Minor > e.Data
}

// For returns the facts as they would be with a snapshot's data.
func (e Etcd) For(c Contents) Etcd { return Etcd{Programs: e.Programs, Data: c.Etcd} }
