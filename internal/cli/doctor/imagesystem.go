package doctor

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"nodeagent/internal/host/facts"
	"nodeagent/internal/plan"
	"nodeagent/internal/text/pattern"
	"nodeagent/internal/upstream"
)

var (
	// runcNumber matches what runc --version prints, a Go module's version, and a Debian package's.
	runcNumber = pattern.Lazy(`^(?:runc version |v)?([1-9]\d*)\.(\d+)\.(\d+)`)
	// runcPackage finds the installed package's version in dpkg's status file.
	runcPackage = pattern.Lazy(`(?m)^Package: runc\nStatus: \w+ ok installed\n(?:.+\n)*?Version: (.+)$`)
)

// runc warns about a runc that lacks user namespaces for pods, or the fix for a known container escape.
func (e *imageExam) runc(ctx context.Context) {
	// containerd finds runc through systemd's PATH.
	program := facts.Find(e.root, "runc", "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
	if program == "" {
		program = facts.Find(e.root, "runc", facts.BinDirs()...)
	}
	if program == "" {
		return // systemPrograms reports that
	}
	text, err := e.runcVersion(ctx, program)
	match := runcNumber().FindStringSubmatch(text)
	if err == nil && match == nil {
		err = fmt.Errorf("%q is not a release number", text)
	}
	if err != nil {
		e.warning("runc", "check that runc --version works, and run doctor --image on the builder",
			"cannot tell the version of %s: %v", program, err)
		return
	}
	var number []int
	for _, part := range match[1:] {
		n, _ := strconv.Atoi(part) // the pattern matched digits
		number = append(number, n)
	}
	before := func(other ...int) bool { return slices.Compare(number, other) < 0 }
	fix := "install upstream's runc " + upstream.Runc.Version() + ", as provision.sh does by default"
	switch release := strings.Join(match[1:], "."); {
	case before(1, 2, 0):
		e.warning("runc", fix, "%s is %s, which no longer gets security fixes and cannot run pods with "+
			"hostUsers: false", program, release)
	case before(1, 2, 8), !before(1, 3, 0) && before(1, 3, 3):
		e.warning("runc", fix, "%s is %s, which lacks upstream's fix for the container escape CVE-2025-52881",
			program, release)
	}
}

// runcVersion asks runc on a running builder. In a mounted image nothing may be run, so it reads the version
// from dpkg's records, or from what the Go compiler recorded in the binary.
func (e *imageExam) runcVersion(ctx context.Context, program string) (string, error) {
	if e.root.Live() {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		out, err := exec.CommandContext(ctx, program, "--version").Output()
		line, _, _ := strings.Cut(string(out), "\n")
		return line, err
	}
	status, _ := e.root.ReadFile("/var/lib/dpkg/status") // an image without it has no Debian packages
	if match := runcPackage().FindSubmatch(status); match != nil && !strings.HasPrefix(program, "/usr/local/") {
		return string(match[1]), nil
	}
	file, err := e.root.Open(program)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := buildinfo.Read(file)
	if err != nil {
		return "", errors.New("the binary does not record it")
	}
	return info.Main.Version, nil
}

// timeDaemon warns unless a time daemon starts at boot.
func (e *imageExam) timeDaemon() {
	for _, name := range []string{"chrony", "chronyd", "systemd-timesyncd", "ntpsec", "ntp", "ntpd", "openntpd"} {
		unit := name + ".service"
		target, _ := e.root.Readlink(plan.UnitDir + "/" + unit) // only a masked unit links to /dev/null
		if target != "/dev/null" && e.hasUnit(unit) && len(e.glob(plan.UnitDir+"/*.wants/"+unit)) > 0 {
			return
		}
	}
	e.warning("time", "install and enable chrony, as provision.sh does",
		"no time daemon is enabled, and certificates and attestation fail when the clock drifts")
}
