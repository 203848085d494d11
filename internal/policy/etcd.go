package policy

import (
	"fmt"
	"slices"

	"nodeagent/internal/plan"
)

// EtcdRelease is the etcd version 3.Minor.Patch. The zero value means that the version is unknown.
type EtcdRelease struct{ Minor, Patch int }

// ParseEtcdRelease parses a version such as 3.5.37.
func ParseEtcdRelease(text string) (r EtcdRelease) {
	_, _ = fmt.Sscanf(text, "3.%d.%d", &r.Minor, &r.Patch) // Ignore the error: other text gives an unknown version.
	return r
}

func (r EtcdRelease) String() string { return fmt.Sprintf("3.%d.%d", r.Minor, r.Patch) }

// Serves reports whether a release can safely open data of a minor version. etcd does not check this itself: 3.7 opens
// the data of 3.4, and damages it.
func (r EtcdRelease) Serves(data int) bool { return r.Minor == data || r.Minor == data+1 }

// minPatchToUpgrade gives, for a minor version, the lowest patch that every member must have run before it moves to the
// next minor version. The values are from etcd's upgrade guides.
var minPatchToUpgrade = map[int]int{5: 26, 6: 11}

// EtcdProgram is an etcd binary in the image.
type EtcdProgram struct {
	Path string
	EtcdRelease
}

// Etcd holds the facts from which a master chooses its etcd binary.
type Etcd struct {
	// Programs lists the image's intermediate versions, and last the binary named etcd, which is the final version.
	Programs []EtcdProgram
	// InUse is the path of the binary in etcd's unit, if there is data.
	InUse string
	// Data is the minor version of the data, or of the cluster that a master without data will join. It is 0 if
	// unknown.
	Data int
	// Members lists the releases that the members with data run. It is nil unless all of them answer.
	Members []EtcdRelease
	// Hold stays on the minor version in use, so that each migration is a separate change.
	Hold bool
}

// newest returns the newest binary of a minor version, or the zero value.
func (e Etcd) newest(minor int) (best EtcdProgram) {
	for _, p := range e.Programs {
		if p.Minor == minor && (best.Path == "" || p.Patch > best.Patch) {
			best = p
		}
	}
	return best
}

// Goal returns the release at which the migrations end.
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

// mayUpgrade reports whether the members are known to be ready for the next minor version.
func (e Etcd) mayUpgrade() bool {
	tooOld := func(r EtcdRelease) bool { return r.Minor == e.Data && r.Patch < minPatchToUpgrade[e.Data] }
	return e.Members != nil && !slices.ContainsFunc(e.Members, tooOld)
}

// Choose returns the binary to run. etcd moves one minor version at a time, and only after every member has finished
// the previous migration. An error means that no binary is known to be safe.
func (e Etcd) Choose() (EtcdProgram, error) {
	inUse, same, next := e.inUse(), e.newest(e.Data), e.newest(e.Data+1)
	movesOn := next.Path != "" && e.Goal().Minor > e.Data && e.mayUpgrade() && !e.Hold
	switch {
	case e.Data == 0 && inUse.Path != "":
		return e.newest(inUse.Minor), nil
	case e.Data == 0:
		return e.newest(e.Goal().Minor), nil
	case inUse.Minor == e.Data+1, inUse.Minor == e.Data && movesOn:
		return next, nil
	case same.Path != "":
		return same, nil
	case next.Path != "" && (minPatchToUpgrade[e.Data] == 0 || e.mayUpgrade()):
		return next, nil
	case next.Path != "":
		return next, fmt.Errorf("etcd's data has version 3.%d, and an upgrade to %s must start from 3.%[1]d.%[3]d "+
			"or later; %s; if the data has already run under such a release, %s",
			e.Data, next, minPatchToUpgrade[e.Data], bakeAdvice(e.Data), ToForce)
	}
	return EtcdProgram{}, CheckEtcd(e.Goal(), e.Data)
}

// CheckEtcd returns an error if a release must not start on data of the given minor version.
func CheckEtcd(r EtcdRelease, data int) error {
	switch {
	case data == 0 || r.Serves(data):
		return nil
	case r.Minor < data:
		return fmt.Errorf("etcd's data has version 3.%d, and %s cannot go back to it; "+
			"use an image that has etcd 3.%[1]d, or restore a snapshot from before the upgrade", data, r)
	}
	return fmt.Errorf("etcd's data has version 3.%d, and %s would damage it, "+
		"as etcd moves one minor version at a time; %s", data, r, bakeAdvice(data+1))
}

func bakeAdvice(minor int) string {
	return fmt.Sprintf("bake the latest 3.%d into the image as %s/3.%[1]d/etcd, as the provisioning script does",
		minor, plan.EtcdSteps)
}

// Fit returns the paths of the binaries that may keep running, or nil if the data's version is unknown.
func (e Etcd) Fit() (paths []string) {
	chosen, _ := e.Choose() // Ignore the error: it means that no binary was chosen.
	for _, p := range e.Programs {
		if e.Data != 0 && p.Serves(e.Data) && (p.Minor <= chosen.Minor || p.Path == e.InUse) {
			paths = append(paths, p.Path)
		}
	}
	return paths
}

// checkEtcd refuses an etcd that would damage the data. The operator can override only the check of the patch version.
func (s Situation) checkEtcd() error {
	binary, err := s.Data.Etcd.Choose()
	if s.restoring() || s.startsNewCluster() || (binary.Path != "" && s.Forced()) {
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

// For returns the facts as they would be after a snapshot is restored.
func (e Etcd) For(c Contents) Etcd { return Etcd{Programs: e.Programs, Data: c.Etcd} }
